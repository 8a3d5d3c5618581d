"""The network's inputs. None has a unit or names a site, so one model can serve any crawl."""

from dataclasses import dataclass

import numpy as np

from scrapy_fedfresh.model.columns import Floats, Kind, Records
from scrapy_fedfresh.model.estimator.evidence import Rates

FEATURES = (
    "hazard",
    "burst",
    "rhythm",
    "stage",
    "page_against_section",
    "section_against_host",
    "recent_against_page",
    "likeness",
    "host_mood",
    "section_mood",
    "changes",
    "quiet_for",
    "youth",
    "last_changed",
    "last_but_one_changed",
    "depth",
    "inlinks",
    "outlinks",
    "is_html",
    "is_data",
    "cache_lifetime",
)


@dataclass(frozen=True)
class Estimate:
    """What local evidence says of pages, before the network corrects it."""

    rates: Rates
    rate_per_s: Floats
    usual_s: Floats
    active_s: Floats
    blind: Floats | float = 1.0  # the share of changes that hints leave unsaid
    hinted: Floats | float = 0.0  # the hazard that a hint adds

    @property
    def hazard(self) -> Floats:
        return np.asarray(self.rate_per_s * self.active_s * self.blind + self.hinted)


def features(pages: Records, estimate: Estimate, at: Floats | float, scale_s: float) -> Floats:
    """Describe pages as they stand before a fetch at time ``at``."""
    rates, max_age_s = estimate.rates, pages["max_age_s"]
    age_s = np.maximum(at - pages["fetched_at"], 1e-3)
    usual_s = estimate.usual_s + 1e-3
    quiet_s = np.maximum(at - pages["changed_at"], 0)
    ratios = np.array(
        [
            estimate.hazard + 1e-9,
            (estimate.active_s + 1e-3) / usual_s,
            usual_s / age_s,
            rates.stage,
            rates.page / rates.section,
            rates.section / rates.host,
            rates.recent / rates.page,
            rates.likeness,
            rates.host_mood,
            rates.section_mood,
            1 + pages["changes"],
            1 + quiet_s * rates.page,
            1 + pages["newcomer"] * 30 / (0.2 + np.maximum(at - pages["born_at"], 0) / scale_s),
        ],
        np.float32,
    )
    inputs = np.empty((len(FEATURES), len(pages)), np.float32)
    inputs[: len(ratios)] = np.log(ratios) * _SCALES
    inputs[0] += 1
    inputs[len(ratios) :] = (
        pages["outcomes"] & 1,
        pages["outcomes"] >> 1 & 1,
        np.log1p(pages["depth"]) / 2,
        np.log1p(pages["inlinks"]) / 3,
        np.log1p(pages["outlinks"]) / 4,
        pages["kind"] == Kind.HTML.value,
        pages["kind"] == Kind.DATA.value,
        (max_age_s >= 0) * (max_age_s - age_s) / (np.abs(max_age_s) + age_s),
    )
    return np.clip(inputs.T, -5, 5, order="C")


_SCALES = np.array([1 / 3, 1, 1 / 2, 1, 1 / 2, 1 / 2, 2, 1 / 2, 1, 1, 1 / 2, 1, 1 / 2], np.float32)[
    :, None
]
