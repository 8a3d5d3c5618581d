"""How long each host's pages last, and whether those that have gone come back.

The chance of going depends on a page's age. It is constant within each band of ages, and fitted by
expectation maximisation, since a fetch shows only that a page went at some time since the last.
"""

from collections.abc import Iterator

import numpy as np

from scrapy_fedfresh.model.columns import Bools, Floats, Records, Rows
from scrapy_fedfresh.model.estimator.evidence import Groups

# Ages from a second to eight years, in steps of √2.
AGES_S = np.append(0, 2 ** np.arange(0, 28.5, 0.5))
_WIDTHS_S = np.diff(AGES_S)
# A band leans on its host's overall rate as if that had shown this many deaths.
PRIOR_DEATHS = 0.3
SECTION_PRIOR_DEATHS = 2.0
MEMORY = 0.995  # for each death
# Bands cost some 2 kB for a host, so they are kept for those that lose the most pages.
MOST_HOSTS = 256
# Each time that this many probes of gone pages find none back, they are spaced once more as wide.
FUTILE_PROBES = 4.0

_HOST = [("deaths", "<f8"), ("lived_s", "<f8"), ("probes", "<f8"), ("returns", "<f8")]
# Pages that were there before the crawl are of unknown age, so they have bands of their own.
_BANDS = [(name, "<f8", (2, len(_WIDTHS_S))) for name in ("deaths", "lived_s")]
_SECTION = [("deaths", "<f8"), ("expected", "<f8")]


class Lifetimes:
    def __init__(self) -> None:
        self._hosts, self._bands, self._sections = Groups(_HOST), Groups(_BANDS), Groups(_SECTION)

    def __bool__(self) -> bool:
        """Say whether any page has gone."""
        return len(self._bands.records) > 0

    def survival(self, pages: Records, since: Floats, until: Floats | float) -> Floats:
        """Return the chance that pages which were there at one time still are at another."""
        hazard = np.zeros(len(pages))
        young_s, old_s = since - pages["born_at"], np.maximum(until, since) - pages["born_at"]
        for _, rows, rates_per_s in self._by_group(pages):
            total = np.append(0, np.cumsum(rates_per_s * _WIDTHS_S))
            at_young, at_old = (np.interp(x[rows], AGES_S, total) for x in (young_s, old_s))
            hazard[rows] = at_old - at_young
        return np.exp(-hazard * self._section_factors(pages))

    def observe(self, pages: Records, since: Floats, at: Floats, gone: Bools) -> None:
        """Learn from fetches of pages that were last known to be there at ``since``."""
        places = self._hosts.index(pages["host"])
        self._hosts.add("deaths", places, 1.0 * gone)
        self._hosts.add("lived_s", places, np.maximum(at - since, 0) * (1 - gone / 2))
        if gone.any():
            self._follow(pages["host"][gone])
        factors = self._section_factors(pages)
        for place, rows, rates_per_s in list(self._by_group(pages)):
            ages_s = (x[rows, None] - pages["born_at"][rows, None] for x in (since, at))
            young_s, old_s = (np.clip(x, AGES_S[:-1], AGES_S[1:]) for x in ages_s)
            spans_s, died = np.maximum(old_s - young_s, 0), gone[rows]
            hazards = spans_s * rates_per_s * factors[rows, None]
            deaths, lived_s = np.zeros_like(spans_s), spans_s
            deaths[died], lived_s[died] = _when_they_died(hazards[died], spans_s[died])
            memory = MEMORY ** died.sum()
            for name, amounts in (("deaths", deaths), ("lived_s", lived_s)):
                self._bands[name][place] = memory * self._bands[name][place] + amounts.sum(axis=0)
            sections = self._sections.index(pages["section"][rows])
            self._sections.add("deaths", sections, 1.0 * died)
            self._sections.add("expected", sections, lived_s @ rates_per_s)

    def observe_probes(self, hosts: Rows, returned: Bools) -> None:
        """Learn from fetches of pages that had gone."""
        places = self._hosts.index(hosts)
        self._hosts.add("probes", places, np.ones(len(places)))
        self._hosts.add("returns", places, 1.0 * returned)

    def futility(self, hosts: Rows) -> Floats:
        """Return a factor on the time between probes of gone pages."""
        sums = self._hosts.get(hosts)
        return np.asarray(np.maximum(sums["probes"] / FUTILE_PROBES / (1 + sums["returns"]), 1))

    def dump(self) -> list[bytes]:
        return [groups.dump() for groups in self._groups]

    def restore(self, state: list[bytes]) -> None:
        for groups, data in zip(self._groups, state, strict=True):
            groups.restore(data)

    @property
    def _groups(self) -> tuple[Groups, ...]:
        return self._hosts, self._bands, self._sections

    def _follow(self, hosts: Rows) -> None:
        self._bands.index(hosts)
        if len(self._bands.records) > MOST_HOSTS:
            deaths = self._hosts.get(self._bands["id"])["deaths"]
            self._bands.replace(self._bands.records[np.sort(deaths.argsort()[-MOST_HOSTS:])])

    def _section_factors(self, pages: Records) -> Floats:
        sums = self._sections.get(pages["section"])
        deaths, expected = (sums[name] + SECTION_PRIOR_DEATHS for name in ("deaths", "expected"))
        return np.asarray(deaths / expected)

    def _by_group(self, pages: Records) -> Iterator[tuple[tuple[int, int], Rows, Floats]]:
        """Yield the place of each set of bands, the pages that go by it, and its rates."""
        if not self:
            return
        ids = self._bands["id"]
        places = np.minimum(ids.searchsorted(pages["host"]), len(ids) - 1)
        overall = self._hosts.get(ids)
        is_known = (ids[places] == pages["host"]) & (overall["deaths"][places] > 0)
        groups = np.where(is_known, 2 * places + pages["newcomer"], -1)
        for group in np.unique(groups[groups >= 0]).tolist():
            place = divmod(group, 2)
            each_s = (overall["lived_s"][place[0]] + 1) / overall["deaths"][place[0]]
            deaths, lived_s = self._bands["deaths"][place], self._bands["lived_s"][place]
            rates_per_s = (deaths + PRIOR_DEATHS) / (lived_s + PRIOR_DEATHS * each_s)
            yield place, np.flatnonzero(groups == group), rates_per_s


def _when_they_died(hazards: Floats, spans_s: Floats) -> tuple[Floats, Floats]:
    """Return each page's chance of having gone in each band, and the time that it lived there."""
    reached = np.exp(hazards - hazards.cumsum(axis=1))
    deaths = reached * -np.expm1(-hazards)
    deaths /= deaths.sum(axis=1, keepdims=True) + 1e-300
    later = deaths[:, ::-1].cumsum(axis=1)[:, ::-1] - deaths
    return deaths, spans_s * (later + deaths / (2 + hazards))
