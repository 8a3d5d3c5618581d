"""The wording that a site repeats on every page, such as its name, menu and footer."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from scrapy_fedfresh.discovery.recent import Recent
from scrapy_fedfresh.discovery.topic.words import Ids

MAX_HOSTS = 128

_MIN_PAGES = 3  # Two pages may be an article and the list that quotes it.
_MIN_SHARE = 0.85
_MAX_PAGES = 256  # Counts are halved here.
_MIXER = np.uint32(0x9E3779B1)
_EDGE = np.zeros(2, np.uint32)


@dataclass(slots=True)
class _Site:
    triples: Ids  # sorted
    counts: Ids
    pages: int = 0


class Boilerplate:
    """Runs of three words from a host's first page that nearly all later pages have too.

    Frequency alone would not do: a focused crawl sees its topic's phrases on most pages.
    """

    def __init__(self) -> None:
        self._sites: Recent[_Site] = Recent(MAX_HOSTS)

    def learn(self, host: int, passages: list[Ids]) -> None:
        triples = np.unique(np.concatenate([_triples(*passage) for passage in enumerate(passages)]))
        site = self._sites.get(host)
        if site is None:
            site = _Site(triples, np.zeros(len(triples), np.uint32))
        site.counts += _among(site.triples, triples)
        site.pages += 1
        if site.pages >= _MAX_PAGES:
            site.counts //= 2
            site.pages //= 2
        self._sites[host] = site

    def own(self, host: int, place: int, ids: Ids) -> NDArray[np.bool_]:
        """Which words are the page's own, in the passage that has index ``place`` in ``learn``."""
        site = self._sites.get(host)
        if site is None:
            return np.ones(len(ids), np.bool_)
        common = site.triples[site.counts >= max(_MIN_PAGES, _MIN_SHARE * site.pages)]
        repeated = _among(_triples(place, ids), common)
        return ~(repeated[:-2] | repeated[1:-1] | repeated[2:])

    def absorb(self, other: "Boilerplate") -> None:
        """Counts rest on each one's first page, so a host keeps those that saw more pages."""
        for host, site in other._sites.items():
            if host not in self._sites or site.pages >= self._sites[host].pages:
                self._sites[host] = site

    def dump(self) -> list[tuple[int, int, bytes]]:
        return [
            (host, site.pages, np.array([site.triples, site.counts], "<u4").tobytes())
            for host, site in self._sites.items()
        ]

    def restore(self, state: list[tuple[int, int, bytes]]) -> None:
        for host, pages, data in state:
            triples, counts = np.frombuffer(data, "<u4").reshape(2, -1).astype(np.uint32)
            self._sites[host] = _Site(triples, counts, pages)


def _triples(place: int, ids: Ids) -> Ids:
    """Hash each run of three. The edges count as words, so that a one-word name is found."""
    padded = np.concatenate([_EDGE, ids, _EDGE]) + np.uint32(place)
    return np.asarray((padded[:-2] * _MIXER + padded[1:-1]) * _MIXER + padded[2:], np.uint32)


def _among(values: Ids, in_order: Ids) -> NDArray[np.bool_]:
    if not len(in_order):
        return np.zeros(len(values), np.bool_)
    return np.asarray(in_order.take(in_order.searchsorted(values), mode="clip") == values)
