"""Local evidence: each page's change rate, shrunk towards its section's and its host's."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from scrapy_fedfresh.model.columns import Bools, Floats, Records, Rows

# Beyond this many pages at once, as when a state is loaded, other methods are quicker.
MANY = 16_384

HOST_PRIOR_CHANGES = 0.5
SECTION_PRIOR_CHANGES = 1.0
# Pages of one site change together, so however many were quiet they count as this many.
INDEPENDENT_PAGES = 8
# How many changes' worth of say a section has in its pages' rates. Each host learns which
# fits it: the fewer, the more its pages differ.
LIKENESSES = np.array([0.2, 0.5, 1.5, 5.0])
# Memory is counted in revisits, not in time, so that it fits any pace of change.
LONG_MEMORY = 0.995
# A change outdates what came before it more than a quiet revisit does.
CHANGE_MEMORY = 0.95
SHORT_MEMORY = 0.8
# A host forgets what it learned of its pages' habits over this many revisit intervals.
HABIT_MEMORY = 200.0
MOOD_MEMORY = 1.5
# Of more sections than this, only those that have lately changed are stored.
ALL_SECTIONS = 4096

# Pages pass through stages, by the time since they appeared or changed, in revisit intervals.
# Each host learns a factor on the rate for each stage, starting from these.
STAGE_ENDS = np.array([0.25, 1, 4, 16, 64])
_AFTER_APPEARING = (6, 5, 3, 2, 1.3, 1)
_AFTER_CHANGING = (1.5, 1.5, 1.3, 1, 1, 1)
STAGE_PRIORS = np.array([1.0, *_AFTER_APPEARING, *_AFTER_CHANGING])
STAGE_PRIOR_CHANGES = 2.0

_SUMS = [("pages", "<f8"), ("changes", "<f8"), ("exposure_s", "<f8")]
_SILENCE = [("silent_s", "<f8")]
_SILENCES = ("silent_hosts", "silent_sections")
_MOOD = [("at", "<f8"), ("found", "<f8"), ("expected", "<f8")]
_HABITS = [
    ("fit", "<f8", len(LIKENESSES)),
    ("stage_found", "<f8", len(STAGE_PRIORS)),
    ("stage_expected", "<f8", len(STAGE_PRIORS)),
]


class Groups:
    """Running sums for groups of pages, such as hosts. Those of a new id are zero."""

    def __init__(self, fields: list[Any]) -> None:
        self.records: Records = np.zeros(0, [("id", "<u4"), *fields])
        self._ids = self.records["id"].copy()

    def __getitem__(self, field: str) -> Records:
        return self.records[field]

    def get(self, ids: Rows) -> Records:
        """Return a copy of each id's record."""
        if not len(self._ids):
            return np.zeros(len(ids), self.records.dtype)
        places = self._ids.searchsorted(ids)
        records = self.records.take(places, mode="clip")
        records[self._ids.take(places, mode="clip") != ids] = 0
        return records

    def few(self, ids: Rows) -> tuple[Records, Rows]:
        """Return all records or one for each id, whichever are fewer, and the place of each id."""
        if len(self._ids) > len(ids) or not len(self._ids):
            return self.get(ids), np.arange(len(ids))
        places = self._ids.searchsorted(ids)
        known = self._ids.take(places, mode="clip") == ids
        if known.all():
            return self.records, places
        blank = np.zeros(1, self.records.dtype)
        return np.append(self.records, blank), np.where(known, places, len(self._ids))

    def index(self, ids: Rows) -> Rows:
        """Return the place of each id, adding the new ones. Places hold until the next call."""
        if len(ids) > MANY:
            # A search in order stays in the processor's cache.
            distinct, inverse = np.unique(ids, return_inverse=True)
            return self._search(distinct).take(inverse)
        return self._search(ids)

    def add(self, field: str, places: Rows, amounts: Floats) -> None:
        if len(places) > MANY:
            self.records[field] += np.bincount(places, amounts, len(self.records))
        else:
            np.add.at(self.records[field], places, amounts)

    def replace(self, records: Records) -> None:
        self.records, self._ids = records, records["id"].copy()

    def dump(self) -> bytes:
        return self.records.tobytes()

    def restore(self, data: bytes) -> None:
        self.replace(np.frombuffer(data, self.records.dtype).copy())

    def _search(self, ids: Rows) -> Rows:
        places = self._ids.searchsorted(ids)
        new_ids = ids[self._ids.take(places, mode="clip") != ids] if len(self._ids) else ids
        if not len(new_ids):
            return places
        new_ids = np.sort(new_ids)
        new_ids = new_ids[np.append(True, np.diff(new_ids) > 0)]
        unseen = np.zeros(len(new_ids), self.records.dtype)
        unseen["id"] = new_ids
        self.replace(np.insert(self.records, self._ids.searchsorted(new_ids), unseen))
        return self._ids.searchsorted(ids)


@dataclass(frozen=True)
class Rates:
    """Changes per second, as each level of evidence has it, and factors on the page's."""

    host: Floats
    section: Floats
    page: Floats
    recent: Floats
    likeness: Floats
    stage: Floats
    # Changes found lately against those expected.
    host_mood: Floats
    section_mood: Floats
    # The page-time that revisits have covered, which is the evidence behind each rate.
    host_exposure_s: Floats
    section_exposure_s: Floats
    by_date: Floats | float = 1.0  # the part of ``stage`` that comes from the stated date


class Evidence:
    """A gamma-Poisson estimate at three levels."""

    def __init__(self, *, neighbours: bool) -> None:
        self._neighbours = neighbours
        self._hosts = Groups(_SUMS + _MOOD + _HABITS)
        self._sections = Groups(_SUMS + _MOOD)
        self._silences = Groups(_SILENCE), Groups(_SILENCE)  # of hosts and of sections

    def count(self, pages: Records, sign: int = 1) -> None:
        """Add the pages' evidence to their sections and hosts, or take it away."""
        amounts = {
            "pages": sign * (pages["revisits"] > 0).astype(float),
            "changes": sign * pages["changes"].astype(float),
            "exposure_s": sign * pages["exposure_s"].astype(float),
        }
        for groups, places in self._places(pages):
            for field, amount in amounts.items():
                groups.add(field, places, amount)

    def count_silence(self, pages: Records, silent_s: Floats) -> None:
        """Take note of how long hints have shown each page to be unchanged since its fetch.

        Hints lead to the pages that have changed, so fetches alone would overstate every rate.
        """
        self._silences = Groups(_SILENCE), Groups(_SILENCE)
        for groups, column in zip(self._silences, ("host", "section"), strict=True):
            groups.add("silent_s", groups.index(pages[column]), silent_s)

    def rates(
        self,
        pages: Records,
        scale_s: float,
        now: float,
        silent_s: Floats | float = 0,
        by_date: Floats | float = 1,
    ) -> Rates:
        """Estimate rates. Without evidence, expect half a change in ``scale_s``."""
        hosts, in_host = self._hosts.few(pages["host"])
        host_silent_s, section_silent_s = (
            groups.get(pages[column])["silent_s"]
            for groups, column in zip(self._silences, ("host", "section"), strict=True)
        )
        changes = np.maximum(hosts["changes"], 0)
        doubt = 1 + hosts["pages"] / INDEPENDENT_PAGES / (1 + changes) ** 2
        sums = {name: hosts[name][in_host] for name in ("changes", "exposure_s")}
        strength = HOST_PRIOR_CHANGES * doubt[in_host]
        host = _posterior(sums, strength, HOST_PRIOR_CHANGES / scale_s, host_silent_s)
        sections = self._sections.get(pages["section"])
        if self._neighbours:
            section = _posterior(sections, SECTION_PRIOR_CHANGES, host, section_silent_s)
            belief = np.exp(hosts["fit"] - hosts["fit"].max(axis=1, keepdims=True))
            likeness = np.exp(belief @ np.log(LIKENESSES) / belief.sum(axis=1))[in_host]
            moods = _mood(hosts, scale_s, now)[in_host], _mood(sections, scale_s, now)
        else:
            section, likeness = host, np.full(len(pages), HOST_PRIOR_CHANGES)
            moods = np.ones(len(pages)), np.ones(len(pages))
        page = _posterior(pages, likeness, section, silent_s)
        recent = (1 + pages["recent_changes"]) / (1 / page + pages["recent_exposure_s"])
        stage = _stage_factors(hosts)[in_host, _stage(pages, scale_s)] * by_date
        host_s, section_s = (np.maximum(each["exposure_s"], 0) for each in (sums, sections))
        return Rates(
            host, section, page, recent, likeness, stage, *moods, host_s, section_s, by_date
        )

    def record(
        self,
        pages: Records,
        rates: Rates,
        changed: Bools,
        usual_s: Floats,
        active_s: Floats,
        quiet_s: Floats,
        at: Floats,
        scale_s: float,
    ) -> None:
        """Add a revisit to each page, in place.

        Its gap held ``usual_s`` of the host's activity by the rhythm, and ``active_s`` by what
        other pages showed. ``quiet_s`` of the former came after its change, if that is dated.
        """
        hazard = np.maximum(rates.page * rates.stage * active_s, 1e-9)
        # A revisit cannot tell one change from many: count the number to be expected.
        changes = changed * hazard / -np.expm1(-hazard)
        if (dated := quiet_s > 0).any():
            # A date shows the last change, so any others must have come before it.
            before = np.maximum(1 - quiet_s[dated] / usual_s[dated], 0)
            changes[dated] = 1 + hazard[dated] * before
        exposure_s = rates.stage * usual_s
        (_, in_host), _ = places = self._places(pages)
        for groups, place in places:
            _fade(groups, place, float(at.max()), scale_s)
            np.add.at(groups["found"], place, changed)
            np.add.at(groups["expected"], place, -np.expm1(-rates.page * rates.stage * usual_s))
        stage = in_host, _stage(pages, scale_s)
        np.add.at(self._hosts["stage_found"], stage, changes)
        np.add.at(self._hosts["stage_expected"], stage, rates.page * usual_s * rates.by_date)
        candidates = _posterior(pages, LIKENESSES[:, None], rates.section) * rates.stage * active_s
        np.add.at(self._hosts["fit"], in_host, 0.5 * log_likelihood(candidates, changed).T)

        self.count(pages, -1)
        memory = np.where(changed, CHANGE_MEMORY, LONG_MEMORY)
        pages["changes"] = memory * pages["changes"] + changes
        pages["exposure_s"] = memory * pages["exposure_s"] + exposure_s
        pages["recent_changes"] = SHORT_MEMORY * pages["recent_changes"] + changes
        pages["recent_exposure_s"] = SHORT_MEMORY * pages["recent_exposure_s"] + exposure_s
        pages["revisits"] = np.minimum(pages["revisits"], 65_534) + 1
        pages["outcomes"] = pages["outcomes"] << 1 | changed
        pages["changed_at"] = np.where(changed, at, pages["changed_at"])
        pages["fetched_at"] = at
        self.count(pages)

    def dump(self) -> dict[str, Any]:
        sections = self._sections.records
        if len(sections) > ALL_SECTIONS:
            sections = sections[sections["found"] > 0.1]
        silences = (groups.dump() for groups in self._silences)
        stored = {"hosts": self._hosts.dump(), "sections": sections.tobytes()}
        return stored | dict(zip(_SILENCES, silences, strict=True))

    def restore(self, state: dict[str, Any], *, recount: bool = True) -> None:
        """Take over what was learned. To ``recount`` is to rebuild the sums from the pages."""
        for groups, data in ((self._hosts, state["hosts"]), (self._sections, state["sections"])):
            groups.restore(data)
            if recount:
                groups.records[[name for name, _ in _SUMS]] = 0
        for groups, name in zip(self._silences, _SILENCES, strict=True):
            groups.restore(state.get(name, b""))

    def _places(self, pages: Records) -> list[tuple[Groups, Rows]]:
        pairs = ((self._hosts, "host"), (self._sections, "section"))
        return [(groups, groups.index(pages[column])) for groups, column in pairs]


def log_likelihood(hazard: Floats, changed: Bools | bool) -> Floats:
    """Return the log chance of each outcome, with P(changed) = 1 − exp(−H)."""
    hazard = np.clip(hazard, 1e-9, 8)
    return np.where(changed, np.log(-np.expm1(-hazard)), -hazard)


def _posterior(
    sums: Any, strength: Floats | float, prior: Floats | float, silent_s: Floats | float = 0
) -> Floats:
    changes, exposure_s = np.maximum(sums["changes"], 0), np.maximum(sums["exposure_s"], 0)
    return np.asarray((strength + changes) / (strength / prior + exposure_s + silent_s))


def _stage(pages: Records, scale_s: float) -> Rows:
    has_changed = pages["changes"] > 0
    step = STAGE_ENDS.searchsorted((pages["fetched_at"] - pages["changed_at"]) / scale_s)
    return np.asarray(
        np.where(has_changed, step + 2 + len(STAGE_ENDS), pages["newcomer"] * (step + 1))
    )


def _stage_factors(hosts: Records) -> Floats:
    found, expected = hosts["stage_found"], hosts["stage_expected"]
    # An error in the host's overall rate is that rate's to correct, or it would count twice.
    level = (found.sum(axis=1) + 0.1) / (expected.sum(axis=1) + 0.1)
    expected = level[:, None] * expected + STAGE_PRIOR_CHANGES / STAGE_PRIORS
    return np.asarray((found + STAGE_PRIOR_CHANGES) / expected)


def _mood(groups: Records, scale_s: float, now: float) -> Floats:
    fade = np.exp(np.minimum(groups["at"] - now, 0) / (MOOD_MEMORY * scale_s))
    return np.asarray((1 + fade * groups["found"]) / (1 + fade * groups["expected"]))


def _fade(groups: Groups, places: Rows, now: float, scale_s: float) -> None:
    elapsed = np.maximum(now - groups["at"][places], 0) / scale_s
    groups["at"][places] = now
    for name in ("found", "expected"):
        groups[name][places] *= np.exp(-elapsed / MOOD_MEMORY)
    if "fit" in (groups.records.dtype.names or ()):
        for name, *_ in _HABITS:
            groups[name][places] *= np.exp(-elapsed / HABIT_MEMORY)[:, None]
