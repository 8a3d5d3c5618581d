"""One pass over every page's row, for a fair sample of them and the sums of each section."""

from dataclasses import dataclass

import numpy as np

from scrapy_fedfresh.frontier.pages import PAGE
from scrapy_fedfresh.frontier.scoring import is_stored
from scrapy_fedfresh.model.columns import Records
from scrapy_fedfresh.model.estimator.evidence import Evidence
from scrapy_fedfresh.storage.base import Store

SAMPLE = 4096
_SUMS = [("pages", "<f8"), ("revisits", "<f8"), ("changes", "<f8"), ("exposure_s", "<f8")]
# ``key`` is that of one member, whose URL gives the group its name.
GROUP = np.dtype([("section", "<u4"), ("host", "<u4"), ("key", "<i8"), *_SUMS])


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
