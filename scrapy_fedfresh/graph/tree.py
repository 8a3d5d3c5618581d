"""What hangs from a page, and what it hangs from."""

import numpy as np

from scrapy_fedfresh.graph.pages import Flag, PageTable
from scrapy_fedfresh.model.columns import Bools, Records


def with_descendants(pages: PageTable, chosen: Bools, roots: Bools | None = None) -> Bools:
    """Add the pages under the chosen ones. Pages among ``roots`` are under no other."""
    parents, places = np.unique(pages["parent"], return_inverse=True)  # sorted is quicker
    up: Records = pages.find_all(parents).astype(np.int32)[places]
    own = np.flatnonzero(up < 0 if roots is None else (up < 0) | roots)
    up[own] = own
    for _ in range(len(up).bit_length() + 1):  # each pass doubles the distance covered
        chosen = chosen | chosen[up]
        if np.array_equal(up, further := up[up]):
            break
        up = further
    return chosen


def with_ancestors(pages: PageTable, chosen: Bools) -> Bools:
    """Add the pages above the chosen ones."""
    chosen, rows = chosen.copy(), np.flatnonzero(chosen)
    while len(rows):
        rows = pages.find_all(np.unique(pages["parent"][rows]))
        rows = rows[(rows >= 0) & ~chosen[rows]]
        chosen[rows] = True
    return chosen


def cut_off(pages: PageTable, detached: Bools) -> Bools:
    """Add the pages that need one of the detached for a way to the start. Seeds need none."""
    return with_descendants(pages, detached, roots=pages["flags"] & Flag.SEEDED > 0)


def are_in_doubt(flags: Records) -> Bools:
    """Say which pages have lost their parent's link, and may yet prove to have another."""
    in_doubt: Bools = flags & (Flag.DETACHED | Flag.UNLINKED) == Flag.DETACHED
    return in_doubt
