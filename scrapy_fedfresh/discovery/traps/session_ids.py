"""Learns which parameters are session ids or signatures, and gives their URLs one key.

The proof is a link that comes back, in the same place on the same page, with new values and the
same content behind it. Such a link then keeps its page, whatever its values. A *rival* is another
link that differs from it only in those values. It could be a page of its own, as the next cursor
of a list is, so rivals are fetched until many in a row have proved to be copies.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple

from msgspec import Struct

from scrapy_fedfresh.change.url_params import without_params
from scrapy_fedfresh.discovery.recent import Recent, digest, merge_pairs
from scrapy_fedfresh.discovery.traps.shapes import parameters, without_values, year_of
from scrapy_fedfresh.graph.pages import host_name, page_key, place

COPIES_TO_TRUST = 10
# How many more copies it takes after a rival has proved to be a page of its own.
SETBACK = 25

_TOKEN_NAME = re.compile(r"sid$|sess|token|sig|expir|nonce", re.IGNORECASE)
_TOKEN_CHARS = 8
_DATE_CHARS = 10
_QUARTER_HOUR_S = 900


class Link(NamedTuple):
    key: int  # that of its exact URL
    url: str
    parent: int
    parent_url: str
    position: int  # among its parent's links with the same path and names


class _Rule(Struct, array_like=True):
    """The parameters that have changed to no effect, in URLs of one shape."""

    names: set[str]
    copies: int = 0


class _Sample(NamedTuple):
    key: int
    url: str
    content: int
    shape: int


class _Owner(NamedTuple):
    key: int
    content: int


class StoredSessionIds(Struct):
    proofs: list[tuple[int, tuple[str, list[int]]]] = []
    rules: list[tuple[int, _Rule]] = []
    samples: list[tuple[int, _Sample]] = []
    owners: list[tuple[int, _Owner]] = []

    def merged(self, before: "StoredSessionIds", mine: "StoredSessionIds") -> "StoredSessionIds":
        """Return this with one worker's changes. Of two rules, the less trusted loses no page."""
        both = StoredSessionIds(
            merge_pairs(before.proofs, mine.proofs, self.proofs, _add_proofs),
            merge_pairs(before.rules, mine.rules, self.rules, _less_trusted),
            merge_pairs(before.samples, mine.samples, self.samples),
            merge_pairs(before.owners, mine.owners, self.owners),
        )
        return SessionIds(both, lambda _: True).dump()


def _add_proofs(
    _: object, mine: tuple[str, list[int]], theirs: tuple[str, list[int]]
) -> tuple[str, list[int]]:
    return mine[0], sorted({*mine[1], *theirs[1]})[:2]


def _less_trusted(_: object, mine: _Rule, theirs: _Rule) -> _Rule:
    return mine if mine.copies <= theirs.copies else theirs


class SessionIds:
    def __init__(self, stored: StoredSessionIds, is_known: Callable[[int], bool]) -> None:
        self._is_known = is_known
        # For a host's parameter: its name, and two contents that came back under new values.
        # One proves little, as it may be the "not found" of real ids.
        self._proofs = Recent(1000, stored.proofs)
        self._rules = Recent(5000, stored.rules)
        self._samples = Recent(20_000, stored.samples)  # where each link led last
        # By identity, which is a URL less its ids: the page that stands for it, and its link.
        self._owners = Recent(100_000, stored.owners)
        self._claims: Recent[Link] = Recent(20_000)
        self._unfetched: Recent[Link] = Recent(20_000)
        self._doubted: Recent[bool] = Recent(100_000)

    def names(self, url: str) -> set[str]:
        """Return the parameters of a URL that are taken for session ids."""
        rule = self._rules.get(_shape(url)) if self._rules else None
        return rule.names if rule and rule.copies >= 0 else set()

    def noise(self) -> list[str]:
        """Return the parameters that have changed to no effect, whether or not they are ids."""
        names = {name for name, contents in self._proofs.values() if len(contents) > 1}
        return sorted(name for name in names if not _choose_pages({name}, self._samples.values()))

    def key_of(self, url: str) -> int | None:
        """Return the key of the page that stands for a URL, if the URL holds a session id."""
        names = self.names(url)
        return self._owner(_identity(url, names)) if names else None

    def follow(self, link: Link, *, doubt: bool) -> int:
        """Return the key of the page that a link leads to. In ``doubt``, every rival is fetched."""
        key = self._key(link, doubt) if self.names(link.url) else link.key
        if not self._is_known(key):
            self._unfetched.setdefault(key, link)
        if doubt:
            self._doubted[key] = True
        return key

    def is_copy(self, key: int, url: str, *, unlinked: bool) -> bool:
        """Say whether another page stands for this one, which is then not worth a fetch."""
        owner = self.key_of(url)
        if owner is None or owner == key or not self._is_known(owner):
            return False
        return unlinked or (self._is_trusted(url) and key not in self._doubted)

    def see(self, key: int, url: str, content: int) -> None:
        """Learn from a page that is new or has changed."""
        link, earlier, shape = self._unfetched.pop(key, None), None, _shape(url)
        if link:
            slot = _slot(link)
            earlier = self._samples.get(slot)
            self._samples[slot] = _Sample(key, url, content, shape)
            if earlier and earlier.content == content:
                self._prove(link, earlier)
        if not (rule := self._rules.get(shape)):
            return
        names = rule.names
        identity = _identity(url, names)
        owner = self._owners.get(identity)
        if not (owner and self._is_known(owner.key)) or owner.key in (key, earlier and earlier.key):
            self._owners[identity] = _Owner(key, content)
        elif link and owner.content != content:
            rule.copies = -SETBACK
        elif link and not (_is_circular(link, names) or _is_inherited(link, names)):
            rule.copies += 1

    def dump(self) -> StoredSessionIds:
        return StoredSessionIds(
            self._proofs.newest(),
            self._rules.newest(),
            self._samples.newest(5000),
            self._owners.newest(),
        )

    def _key(self, link: Link, doubt: bool) -> int:
        names = self.names(link.url)
        identity = _identity(link.url, names)
        owner = self._owner(identity)
        if self._is_trusted(link.url) and not doubt:
            return owner
        if link.key != owner and self._is_known(link.key):
            return link.key
        # A page that is fetched under an older id hands that id on.
        handed_on = _is_inherited(link, names) and self.key_of(link.parent_url) == link.parent
        claim = self._claims.get(identity) or link
        same_link = (claim.parent, claim.position) == (link.parent, link.position)
        if not _is_circular(link, names) and (same_link or claim.key == link.key):
            self._claims[identity] = link
            return owner
        if handed_on and (not doubt or _is_circular(link, names)):
            return owner
        return identity if link.key == owner else link.key

    def _owner(self, identity: int) -> int:
        owner = self._owners.get(identity)
        return owner.key if owner and self._is_known(owner.key) else identity

    def _is_trusted(self, url: str) -> bool:
        """Say whether rivals are taken for copies without a fetch."""
        rule = self._rules[_shape(url)]
        proofs = (self._proofs.get(_on_host(url, name)) for name in rule.names)
        return rule.copies >= COPIES_TO_TRUST and all(x and len(x[1]) > 1 for x in proofs)

    def _prove(self, link: Link, earlier: _Sample) -> None:
        """Take in a link that has come back with the same content."""
        before, now = parameters(earlier.url), parameters(link.url)
        names = {name for name, value in now.items() if value != before.get(name)}
        if not names or _is_circular(link, names) or any(_is_date(now[name]) for name in names):
            return
        keys = {name: _on_host(link.url, name) for name in names}
        # The days of a calendar hand their values on too, so some link must have brought its own.
        if _is_inherited(link, names) and not all(key in self._proofs for key in keys.values()):
            return
        for name, key in keys.items():
            contents = {earlier.content, *self._proofs.get(key, (name, []))[1]}
            self._proofs[key] = (name, sorted(contents)[:2])
        if not all(_is_token(name, now[name]) for name in names):
            return
        rule = self._rules.setdefault(earlier.shape, _Rule(set()))
        if rule.copies < -1:
            rule.copies += 1
        elif rule.copies < 0 or not names <= rule.names:
            rule.names |= names
            samples = [x for x in self._samples.values() if x.shape == earlier.shape]
            rule.copies = -SETBACK if _choose_pages(rule.names, samples) else 0
            for key, url, content, _ in samples:
                self._owners[_identity(url, rule.names)] = _Owner(key, content)


def _choose_pages(names: set[str], samples: Iterable[_Sample]) -> bool:
    """Say whether these parameters alone have made for several contents."""
    contents = defaultdict(set)
    for sample in samples:
        contents[without_values(sample.url, names)].add(sample.content)
    # Two may be one page before and after a change.
    return any(len(found) > 2 for found in contents.values())


def _on_host(url: str, name: str) -> int:
    return digest(f"{host_name(url)} {name}")


def gains_token(url: str, target: str) -> bool:
    """Say whether a redirect adds what could be a session id or a signature. Words are neither."""
    return any(
        _TOKEN_NAME.search(name) or (_is_token(name, value) and any(map(str.isdigit, value)))
        for name, value in parameters(target).items()
        if len(value) < _TOKEN_CHARS or value not in url
    )


def without_tokens(text: str, urls: list[str]) -> str:
    """Return a text less all that could be a session id in these URLs."""
    pairs = {pair for url in urls for pair in parameters(url).items() if _is_token(*pair)}
    return without_params(text, tuple(sorted({name for name, _ in pairs})))


def _shape(url: str) -> int:
    """Rules are stored by this. A page's own directory is part of it, so the page gets a name."""
    address = url.partition(";")[0].partition("?")[0]
    named = f"{address}index" if address.endswith("/") else address
    return digest(f"{place(named)} {sorted(parameters(url))}")


def _identity(url: str, names: set[str]) -> int:
    """It is not the key of the URL without the ids, which may be another page."""
    return page_key(without_values(url, names).encode())


def _slot(link: Link) -> int:
    """Name a link by its place, whatever ids it and its parent have."""
    tokens = {name for name, value in parameters(link.parent_url).items() if _is_token(name, value)}
    parent = without_values(link.parent_url, tokens)
    return digest(f"{parent} {without_values(link.url)} {link.position}")


def _is_circular(link: Link, names: set[str]) -> bool:
    """Say whether a link differs from its parent only in these values, as "next day" does."""
    return without_values(link.url, names) == without_values(link.parent_url, names)


def _is_inherited(link: Link, names: set[str]) -> bool:
    own, parents = parameters(link.url), parameters(link.parent_url)
    return all(own.get(name) == parents.get(name) for name in names)


def _is_token(name: str, value: str) -> bool:
    return (len(value) >= _TOKEN_CHARS and not _is_date(value)) or bool(_TOKEN_NAME.search(name))


def _is_date(value: str) -> bool:
    """Midnight is a whole number of quarter hours since 1970, in every time zone."""
    is_midnight = value.isdecimal() and len(value) in (10, 13) and not int(value) % _QUARTER_HOUR_S
    return is_midnight or (len(value) <= _DATE_CHARS and year_of(value) is not None)
