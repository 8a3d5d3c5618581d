"""Which hints a crawl uses, how far it trusts each, and what they save."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import TypeVar

import numpy as np

from scrapy_fedfresh.frontier.frontier import Frontier
from scrapy_fedfresh.frontier.scoring import CHUNK
from scrapy_fedfresh.graph.pages import Flag, host_name, is_stored
from scrapy_fedfresh.hints.dead_links import DEAD_LINK_PART
from scrapy_fedfresh.hints.shared_blocks import BLOCK_PART
from scrapy_fedfresh.hints.sources import SourceTable, as_rows
from scrapy_fedfresh.hints.stored_cards import split_name
from scrapy_fedfresh.hints.subpages import SUBPAGE_PART
from scrapy_fedfresh.hints.sweeps import SWEEP_PART
from scrapy_fedfresh.model.columns import Hint, Records, Rows, source_id
from scrapy_fedfresh.model.estimator.list_news import FAIR_TRIAL, LEAST_PAGES
from scrapy_fedfresh.model.estimator.precision import CALLING_PRECISION
from scrapy_fedfresh.model.estimator.trust import USEFUL_COVERAGE, Credit, is_hinted
from scrapy_fedfresh.storage.base import Store
from scrapy_fedfresh.storage.schema import (
    CardKind,
    HintSaving,
    HintsOfHost,
    HintSource,
    HintUse,
    Subpages,
)

MOST_HOSTS = 10
MOST_NAMED = 5  # of a host's kinds of card and its sources, and of a card's parts of either sort
TRUSTED, ON_TRIAL, UNTRUSTED = VERDICTS = "trusted", "on_trial", "untrusted"

#: The parts of one kind of card that have moved, with their precisions, the most tested first.
_Parts = list[tuple[str, float]]
_Told = TypeVar("_Told", CardKind, HintSource)


def verdicts(credit: Credit, *, of_cards: bool) -> list[str]:
    """Only cards have a trial. Dates and versions begin with the trust of their host."""
    doubted = np.where(of_cards & (credit.checked < FAIR_TRIAL), ON_TRIAL, UNTRUSTED)
    return list(map(str, np.where(credit.coverage >= USEFUL_COVERAGE, TRUSTED, doubted)))


class HintSurvey:
    """Counts all of a crawl's hints, and names the few that vouch for most pages."""

    def __init__(self, store: Store, frontier: Frontier, own: SourceTable) -> None:
        self._store = store
        self._own = own
        self._pages = frontier.pages
        self._model = frontier.model
        self._auto_hints = frontier.policy.auto_hints
        self._urls: dict[int, str] = {}  # of the pages that were last named, by their keys

    def take(self) -> HintUse:
        pages, parts = self._pages, self._parts() if self._auto_hints else {}
        if not (self._model.trust or parts):
            return HintUse()
        # A list may have a card too, in its pager, but it is counted as a reading.
        vouched = np.flatnonzero(pages["hint"] & (Hint.VOUCHED | Hint.LIST) == Hint.VOUCHED)
        vouched = vouched[is_stored(pages["flags"][vouched])]
        rows = np.flatnonzero(pages["hint"] & (Hint.SOURCE | Hint.LIST))
        tellers = np.append(pages.take(rows), as_rows(self._own.in_use()))
        tellers = tellers[tellers["flags"] & Flag.FETCHED > 0]
        is_carded = pages["channel"][vouched] > 0
        subpages = _subpages(parts)
        kinds = self._kinds(vouched[is_carded], tellers, parts)
        sources = self._sources(vouched[~is_carded], tellers)

        sizes = Counter(dict.fromkeys(subpages, 0))
        for host, size in [(h, x.pages) for h, _, x in kinds] + [
            (h, x.pages) for h, _, x in sources
        ]:
            sizes[host] += size
        named = [
            (host, _largest(kinds, host), _largest(sources, host))
            for host, _ in sizes.most_common(MOST_HOSTS)
        ]
        examples = {host: self._key_on(host, tellers) for host, _, _ in named}
        self._look_up([*examples.values(), *(x[0] for _, a, b in named for x in (*a, *b))])
        return HintUse(
            self._saving(vouched, tellers),
            dict(Counter(kind.trust for _, _, kind in kinds)),
            dict(Counter(source.trust for _, _, source in sources)),
            [
                HintsOfHost(
                    host_name(url),
                    [kind._replace(example=self._urls.get(key)) for key, kind in its_kinds],
                    [x._replace(url=self._urls[key]) for key, x in dated if key in self._urls],
                    subpages.get(host),
                )
                for host, its_kinds, dated in named
                if (url := self._urls.get(examples[host]))
            ],
        )

    def _saving(self, vouched: Rows, tellers: Records) -> HintSaving:
        """Set the pages that the sources' last readings found unchanged against those readings."""
        trust, step = self._model.trust, len(vouched) // CHUNK + 1
        sample = self._pages.take(vouched[::step])
        silent = (trust.heard_at(sample) > sample["fetched_at"]) & ~is_hinted(sample)
        silent &= sample["reasons"] == 0
        shown = 1 - trust.weigh(sample)[0]
        shown = shown[silent & (shown >= USEFUL_COVERAGE)]
        channels, places = np.unique(self._pages["channel"][vouched], return_inverse=True)
        is_trusted = trust.of_channels(channels).coverage[places] >= USEFUL_COVERAGE
        vouchers = self._pages["source"][vouched[is_trusted]]
        is_read = np.isin(source_id(tellers["key"]), vouchers)
        readings = int(np.sum(is_read | (tellers["hint"] & Hint.SOURCE > 0)))
        return HintSaving(readings, step * len(shown), round(step * float(shown.sum())) - readings)

    def _parts(self) -> dict[tuple[int, int], _Parts]:
        """Return them by host and channel."""
        cards, parts = self._model.trust.cues, defaultdict(list)
        for cue, part in sorted(cards.parts.items(), key=lambda x: -x[1].true - x[1].false):
            if part.name not in (BLOCK_PART, DEAD_LINK_PART, SWEEP_PART):
                parts[part.host, part.channel].append((part.name, cards.precision(cue, part.host)))
        return dict(parts)

    def _kinds(
        self, carded: Rows, tellers: Records, parts: dict[tuple[int, int], _Parts]
    ) -> list[tuple[int, int, CardKind]]:
        """Return each with its host and the key of a list that has it, or 0."""
        pages = self._pages
        channels, first, counts = np.unique(
            pages["channel"][carded], return_index=True, return_counts=True
        )
        keys, hosts = tellers["key"], dict(tellers[["key", "host"]].tolist())
        by_id = dict(zip(source_id(keys).tolist(), keys.tolist(), strict=True))
        lists = [by_id.get(source, 0) for source in pages["source"][carded[first]].tolist()]
        # The parts of a kind that vouches for no page, since a sitemap does, still call pages.
        found = {channel: (host, 0, 0) for host, channel in parts}
        for channel, key, count in zip(channels.tolist(), lists, counts.tolist(), strict=True):
            if key and (count >= LEAST_PAGES or channel in found):  # and not a lone link
                found[channel] = hosts[key], key, count
        moved = {channel: each for (_, channel), each in parts.items()}
        credit = self._model.trust.of_channels(np.array(list(found), np.uint32))
        trust, kinds = verdicts(credit, of_cards=True), []
        for n, (channel, (host, key, count)) in enumerate(found.items()):
            if not _is_of_subpages(its_parts := moved.get(channel, [])):
                coverage, checked = float(credit.coverage[n]), float(credit.checked[n])
                names = _names(its_parts, host, channel)
                kinds.append(
                    (host, key, CardKind(None, count, trust[n], coverage, checked, *names))
                )
        return kinds

    def _sources(self, dated: Rows, tellers: Records) -> list[tuple[int, int, HintSource]]:
        """Return each with its host and its key."""
        sources = tellers[tellers["hint"] & Hint.SOURCE > 0]
        ids, vouchers = source_id(sources["key"]), np.sort(self._pages["source"][dated])
        counts = vouchers.searchsorted(ids, "right") - vouchers.searchsorted(ids)
        credit = self._model.trust.of_sources(sources)
        columns = credit.coverage, credit.precision, credit.checked
        return [
            (host, key, HintSource("", count, verdict, *figures))
            for (host, key), count, verdict, *figures in zip(
                sources[["host", "key"]].tolist(),
                counts.tolist(),
                verdicts(credit, of_cards=False),
                *(column.tolist() for column in columns),
                strict=True,
            )
        ]

    def _key_on(self, host: int, tellers: Records) -> int:
        """Rows know a host by its id alone, so its name must come from one of its pages."""
        pages = self._pages
        if not len(keys := tellers["key"][tellers["host"] == host]):
            keys = pages["key"][(pages["host"] == host) & is_stored(pages["flags"])]
        return int(keys[0]) if len(keys) else 0

    def _look_up(self, keys: Iterable[int]) -> None:
        keys = set(keys) - {0}
        self._urls |= {x.key: x.url for x in map(self._own.used, keys) if x}
        found = self._store.find(list(keys - self._urls.keys()))
        self._urls = {key: self._urls[key] for key in keys & self._urls.keys()}
        self._urls |= {key: detail.url for key, (_, detail) in found.items()}


def _largest(told: list[tuple[int, int, _Told]], host: int) -> list[tuple[int, _Told]]:
    own = [(key, each) for its_host, key, each in told if its_host == host]
    return sorted(own, key=lambda pair: -pair[1].pages)[:MOST_NAMED]


def _names(parts: _Parts, host: int, channel: int) -> tuple[str | None, list[str], list[str]]:
    """Return the name of a kind of card, if it is known, and its believed and ignored parts."""
    believed, ignored = (
        [name for name, precision in parts if (precision >= CALLING_PRECISION) == side][:MOST_NAMED]
        for side in (True, False)
    )
    split = {name: split_name(name, host, channel) for name in believed + ignored}
    kind = next((kind for kind, _ in split.values() if kind), None)
    return kind, [split[name][1] for name in believed], [split[name][1] for name in ignored]


def _is_of_subpages(parts: _Parts) -> bool:
    return any(name == SUBPAGE_PART for name, _ in parts[:1])


def _subpages(parts: dict[tuple[int, int], _Parts]) -> dict[int, Subpages]:
    """Each pair of callbacks is judged apart, and a host is described by its best."""
    best: dict[int, float] = defaultdict(float)
    for (host, _), each in parts.items():
        if _is_of_subpages(each):
            best[host] = max(best[host], *(precision for _, precision in each))
    return {host: Subpages(x >= CALLING_PRECISION, x) for host, x in best.items()}
