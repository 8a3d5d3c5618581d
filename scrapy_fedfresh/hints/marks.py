"""What sources of dates and digests write into the rows of the pages that they name."""

import numpy as np

from scrapy_fedfresh.frontier.frontier import Frontier
from scrapy_fedfresh.graph.pages import Flag, PageTable
from scrapy_fedfresh.graph.reasons import Reason
from scrapy_fedfresh.model.columns import Bools, Hint, Records, Rows, source_id
from scrapy_fedfresh.model.estimator.trust import Trust


def source_naming(pages: Records | PageTable) -> Rows:
    """Return the sitemap, feed, change log or page with versions that names each page, or 0."""
    return np.where(pages["channel"] > 0, pages["sitemap"], pages["source"])


def is_left_to_log(pages: Records) -> Bools:
    left: Bools = (pages["log"] != 0) & (source_naming(pages) == source_id(pages["log"]))
    return left


def outdo_cards(trust: Trust, pages: Records, sources: Rows) -> Bools:
    """Say which sources have no card for a rival, or tell of more changes than it."""
    stated = pages.copy()
    stated["source"], stated["channel"] = sources, 0
    better = trust.credit(stated).coverage > trust.credit(pages).coverage
    outdo: Bools = (pages["channel"] == 0) | better
    return outdo


def has_moved(pages: Records, entries: Records) -> Bools:
    """Say which entries tell of a change that the stored version lacks."""
    # A date that moves is news even if it lies in the past: a site's clock may be wrong, and a
    # change may be published long after it was made. Only a change that we found accounts for it.
    seen = (pages["born_at"] <= entries["until"]) & (entries["until"] <= pages["changed_at"])
    moved = (entries["at"] > pages["lastmod"]) & np.where(
        pages["lastmod"] > 0, ~seen, entries["at"] > pages["fetched_at"]
    )
    news: Bools = moved & (pages["flags"] & (Flag.FETCHED | Flag.GONE) > 0)
    return news


def mark_moved(frontier: Frontier, rows: Rows) -> None:
    """Note that there is word of a change, and call the pages if it is believed."""
    pages = frontier.pages
    pages.set_bits("hint", rows, Hint.MOVED)
    is_source = pages["hint"][rows] & Hint.SOURCE > 0
    frontier.reconsider(rows[is_source])
    rows = rows[~is_source]
    frontier.ask(rows[frontier.model.trust.believes(pages.take(rows))], Reason.HINT)


def unlist(frontier: Frontier, rows: Rows, *, check: bool) -> None:
    """Take pages from the source that names them. To ``check`` is to see if they have gone."""
    pages = frontier.pages
    stated = rows[pages["channel"][rows] == 0]
    pages.set("sitemap", rows, 0)
    pages.set("source", stated, 0)
    pages.set_bits("hint", stated, off=Hint.VOUCHED)
    if check:
        rows = rows[pages["flags"][rows] & Flag.FETCHED > 0]
        pages.set_bits("hint", rows, Hint.LEFT)
        frontier.ask(rows, Reason.HINT)
