"""What is known of hosts and sections, by name."""

from typing import Any

import numpy as np

from scrapy_fedfresh.commands.report.survey import Survey
from scrapy_fedfresh.frontier.pages import host_name
from scrapy_fedfresh.model.columns import Floats, Records
from scrapy_fedfresh.model.estimator.activity import Activity
from scrapy_fedfresh.model.estimator.rhythm import DAY_S
from scrapy_fedfresh.storage.base import Store

LISTED = 8
# With no rhythm, a change waits 12 hours for a daily run. The best hour must beat that clearly.
CLEAR_WAIT_H = 10.0
_THURSDAY = 3
_PRIOR_CHANGES = 0.5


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
    """Spell out what ``frontier.pages.place`` hashes."""
    directories = url.partition("?")[0].split("/")[3:-1][:2]
    names = ("*" if any(map(str.isdigit, name)) else name for name in directories)
    return "/".join((host_name(url), *names, ""))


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
