"""Parameters whose value does not choose the page, and the one URL kept for each such page."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from scrapy_fedfresh.discovery.recent import Pairs, Recent, digest
from scrapy_fedfresh.discovery.traps.shapes import Shape, is_paging, is_token, path_template

SURE_NAME = re.compile(r"phpsessid|jsessionid|aspsessionid|oscsid|zenid|cftoken")
# These also name real things, such as a talk at a conference, so they need evidence.
_LIKELY_NAME = re.compile(r"sid|.*sess.*")

_PAGES_TO_LEARN = 3
_CLAIM_S = 3600.0
_FETCHED = -1.0
_SAME, _DIFFERENT = 1, 0


class StoredSessionIds(NamedTuple):
    owners: list[tuple[int, tuple[int, float]]]
    samples: list[tuple[int, tuple[int, int]]]
    proofs: list[tuple[int, list[int]]]
    findings: Pairs


class SessionIds:
    def __init__(self) -> None:
        # For a URL less its session ids: the URL kept, and until when it holds the place.
        self._owners: Recent[tuple[int, float]] = Recent(20_000)
        # For a URL less one parameter: the URL first fetched, and its content.
        self._samples: Recent[tuple[int, int]] = Recent(5000)
        # For a host's parameter: distinct contents that each came under several values.
        self._proofs: Recent[list[int]] = Recent(1000)
        # For a parameter under one path template: whether its value mattered.
        self._findings: Recent[int] = Recent(5000)
        self.changed = False

    def is_copy(self, page: int, shape: Shape, now: float) -> bool:
        """Whether another URL stands for this page. If none does, this one will."""
        names = self._names(shape)
        if not names:
            return False
        base = _without(shape, names)
        if sample := self._samples.get(base):
            return sample[0] != page
        owner, until = self._owners.get(base) or (page, now)
        if until == _FETCHED or now < until:
            return owner != page
        # The claim lapses, lest a URL that is never fetched keep its page out for good.
        self._owners[base] = (page, now + _CLAIM_S)
        self.changed = True
        return False

    def see(self, page: int, shape: Shape, text: str, items: Sequence[int]) -> bool:
        """Learn from a page, and say whether any of its parameters seems not to matter."""
        copied = False
        for name, value in shape.parameters[:20]:
            if _is_candidate(name, value):
                self._compare(page, shape, name, _content(name, value, text, items))
                copied |= self._findings.get(_place(shape, name)) == _SAME
        if names := self._names(shape):
            base = _without(shape, names)
            owner = self._owners.get(base)
            if owner is None or owner[1] != _FETCHED:
                self._owners[base] = (page, _FETCHED)
                self.changed = True
        return copied

    def dump(self) -> StoredSessionIds:
        return StoredSessionIds(
            self._owners.newest(),
            self._samples.newest(1000),
            self._proofs.newest(),
            self._findings.newest(),
        )

    def restore(self, stored: StoredSessionIds) -> None:
        self._owners.update(stored.owners)
        self._samples.update(stored.samples)
        self._proofs.update(stored.proofs)
        self._findings.update(stored.findings)

    def _names(self, shape: Shape) -> Sequence[str]:
        return [
            name
            for name, value in shape.parameters
            if SURE_NAME.match(name) or (_is_candidate(name, value) and self._learned(shape, name))
        ]

    def _learned(self, shape: Shape, name: str) -> bool:
        # One page that repeats proves nothing: it may be the "not found" of real ids.
        proofs = self._proofs.get(digest(f"{shape.host} {name}")) or ()
        return len(proofs) >= _PAGES_TO_LEARN and self._findings.get(_place(shape, name)) == _SAME

    def _compare(self, page: int, shape: Shape, name: str, content: int) -> None:
        base = _without(shape, [name])
        sample = self._samples.get(base)
        if sample is None:
            self._samples[base] = (page, content)
            self.changed = True
            return
        place = _place(shape, name)
        if sample[0] == page or self._findings.get(place) == _DIFFERENT:
            return
        self.changed = True
        self._findings[place] = _SAME if sample[1] == content else _DIFFERENT
        key = digest(f"{shape.host} {name}")
        proofs = self._proofs.get(key) or []
        if sample[1] == content and content not in proofs:
            self._proofs[key] = [*proofs, content][:_PAGES_TO_LEARN]


def _is_candidate(name: str, value: str) -> bool:
    return _LIKELY_NAME.fullmatch(name) is not None or (is_token(value) and not is_paging(name))


def _content(name: str, value: str, text: str, items: Sequence[int]) -> int:
    """What must stay the same under another value. Items often hold the URL, id and all."""
    if not (text and len(value) >= 8 and _LIKELY_NAME.fullmatch(name)):
        return digest(f"{text} {sorted(items)}")
    return digest(f"{text} {len(items)}" if items else text.replace(value, ""))


def _place(shape: Shape, name: str) -> int:
    names = [other for other, _ in shape.parameters]
    return digest(f"{shape.host}{path_template(shape.path)} {names} {name}")


def _without(shape: Shape, names: Sequence[str]) -> int:
    rest = [(name, "" if name in names else value) for name, value in shape.parameters]
    return digest(f"{shape.host}{shape.path} {rest}")
