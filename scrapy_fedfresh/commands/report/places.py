"""What one pass over every page's row tells of hosts and sections, and a fair sample of pages."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from scrapy_fedfresh.graph.pages import PAGE, host_name, is_stored, section_of
from scrapy_fedfresh.model.columns import Floats, Records
from scrapy_fedfresh.model.estimator.activity import Activity
from scrapy_fedfresh.model.estimator.evidence import Evidence
from scrapy_fedfresh.model.estimator.rhythm import DAY_S
from scrapy_fedfresh.storage.base import Store

SAMPLE = 4096
_SUMS = [("pages", "<f8"), ("revisits", "<f8"), ("changes", "<f8"), ("exposure_s", "<f8")]
# ``key`` is that of one member, whose URL gives the group its name.
GROUP = np.dtype([("section", "<u4"), ("host", "<u4"), ("key", "<i8"), *_SUMS])

LISTED = 8
# With no rhythm, a change waits 12 hours for a daily run. The best hour must beat that clearly.
CLEAR_WAIT_H = 10.0
_THURSDAY = 3
_PRIOR_CHANGES = 0.5


@dataclass(frozen=True)
class Survey:
    """The pages that have a stored version."""

    pages: int
    sample: Records
    sections: Records
    hosts: Records

    @property
    def revisits(self) -> int:
        return int(self.hosts["revisits"].sum())


def survey(store: Store, evidence: Evidence) -> Survey:
    """Read the pages, and rebuild the sums in ``evidence`` from them, as a crawl does."""
    evidence.restore(evidence.dump())
    sample, parts = np.zeros(0, PAGE), [np.zeros(0, GROUP)]
    for chunk in store.pages():
        evidence.count(chunk.compress(chunk["revisits"] > 0))
        pages = chunk.compress(is_stored(chunk["flags"]))
        # Keys are hashes, so the lowest are a random sample, and the same one in either store.
        sample = _lowest(np.concatenate([sample, _lowest(pages)]))
        part = np.ones(len(pages), GROUP)
        for name in set(GROUP.names or ()) - {"pages"}:
            part[name] = pages[name]
        parts.append(_summed(part, "section"))
    sections = _summed(np.concatenate(parts), "section")
    return Survey(int(sections["pages"].sum()), sample, sections, _summed(sections, "host"))


def _lowest(pages: Records) -> Records:
    return pages.take(pages["key"].argsort()[:SAMPLE])


def _summed(groups: Records, by: str) -> Records:
    _, first, inverse = np.unique(groups[by], return_index=True, return_inverse=True)
    summed = groups.take(first)
    for name, _ in _SUMS:
        summed[name] = np.bincount(inverse, groups[name], len(first))
    return summed


def rhythms(store: Store, survey: Survey, activity: Activity) -> list[dict[str, Any]]:
    """Describe the hosts whose rhythm has been fitted, those that change most first."""
    hosts = survey.hosts[np.argsort(-survey.hosts["changes"], kind="stable")]
    weeks = [activity.week(host) for host in hosts["host"].tolist()]
    fitted = {n: week for n, week in enumerate(weeks) if week is not None and np.ptp(week) > 1e-4}
    urls = _urls(store, hosts[list(fitted)])
    return [
        {"host": host_name(url), "pages": int(hosts["pages"][n]), **rhythm(week)}
        for (n, week), url in zip(fitted.items(), urls, strict=True)
        if url
    ]


def rhythm(week: Floats) -> dict[str, Any]:
    """Return the pace in each hour from Monday, and the hour at which changes have waited least."""
    hours = np.roll(week.reshape(7, 24, -1).mean(axis=2), _THURSDAY, axis=0)
    day = hours.sum(axis=0) / hours.sum()
    waits_h = ((np.arange(24)[:, None] - np.arange(24) - 0.5) % 24) @ day
    clear = waits_h.min() < CLEAR_WAIT_H
    return {
        "best_hour_utc": int(waits_h.argmin()) if clear else None,
        "wait_hours": float(waits_h.min()) if clear else None,
        "pace": hours.round(3).tolist(),
    }


def sections(store: Store, survey: Survey) -> dict[str, Any]:
    groups = survey.sections[survey.sections["exposure_s"] > 0]
    changes, exposure_s = groups["changes"], groups["exposure_s"]
    # Ranks lean to the overall rate, or sections that were barely seen would fill both lists.
    prior_s = _PRIOR_CHANGES * exposure_s.sum() / (changes.sum() + _PRIOR_CHANGES)
    ranked = groups[np.argsort(-(changes + _PRIOR_CHANGES) / (exposure_s + prior_s), kind="stable")]
    lively = ranked["changes"] > 0
    most = np.flatnonzero(lively)[: min(LISTED, (len(ranked) + 1) // 2)]
    least = np.delete(ranked, most)[::-1][:LISTED]
    return {
        "count": len(survey.sections),
        "most": _described(store, ranked[most]),
        "least": _described(store, least),
    }


def section_name(url: str) -> str:
    return "".join(f"{'*' if name == '0' else name}/" for name in section_of(url))


def _described(store: Store, groups: Records) -> list[dict[str, Any]]:
    return [
        {
            "section": section_name(url),
            "pages": int(group["pages"]),
            "revisits": int(group["revisits"]),
            "changes_per_day": float(DAY_S * group["changes"] / group["exposure_s"]),
        }
        for group, url in zip(groups, _urls(store, groups), strict=True)
        if url
    ]


def _urls(store: Store, groups: Records) -> list[str | None]:
    """Return a member's URL for each group, unless a crawl has just dropped that page."""
    keys = groups["key"].tolist()
    found = store.find(keys) if keys else {}
    return [found[key][1].url if key in found else None for key in keys]
