"""The per-page columns that the model reads, and the array types shared with the frontier."""

from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

# The names are for readers. Numpy's stubs lose track of types in most arithmetic.
Floats = NDArray[Any]
Bools = NDArray[Any]
Rows = NDArray[Any]
Records = NDArray[Any]

NO_ROWS: Rows = np.empty(0, np.int64)


class Kind(IntEnum):
    """What a page turned out to be."""

    OTHER = 0
    HTML = 1
    DATA = 2


class Hint:
    """Bits of the ``hint`` column."""

    VOUCHED = 1  # its source dates it, and should tell of a change
    MOVED = 2  # a source has told of a change since the last fetch
    SOURCE = 4  # it gives hints of other pages
    STRAY = 8  # it is a sitemap that has had news of which its index did not tell
    LEFT = 16  # it has left its sitemap since the last fetch
    LIST = 32  # it shows cards of other pages
    CARDED = 64  # cards of it are stored
    AGAIN = 128  # a fetch has not borne its source out, perhaps because of a stale cache


def source_id(keys: Rows) -> Rows:
    """Return what stands for these pages in the ``source`` column."""
    return keys.astype(np.uint32) | 1 << 31


MODEL_COLUMNS = [
    ("born_at", "<f8"),
    ("fetched_at", "<f8"),  # the last fetch that showed the page's content
    ("changed_at", "<f8"),  # the last fetch that found a change, or else the first fetch
    ("changes", "<f4"),
    ("exposure_s", "<f4"),
    ("recent_changes", "<f4"),
    ("recent_exposure_s", "<f4"),
    ("size_bytes", "<f4"),
    ("max_age_s", "<f4"),  # from Cache-Control; negative if not given
    ("stated", "<u4"),  # the date that its content gave, on the site's clock, or 0
    ("host", "<u4"),
    ("section", "<u4"),
    ("depth", "<u2"),
    ("inlinks", "<u2"),
    ("outlinks", "<u2"),
    ("revisits", "<u2"),
    ("outcomes", "u1"),  # a bit for each of the last revisits, set if it found a change
    ("kind", "u1"),
    ("hint", "u1"),
    ("newcomer", "?"),  # it appeared on a site that was being crawled already
    ("source", "<u4"),  # the sitemap, feed or listing page that names it, or 0
    ("channel", "<u4"),  # the kind of card by which that page vouches for it, or 0
    ("chance", "u1"),  # that it has changed, by what has moved on its cards, in 255ths
]
