"""The sitemaps and feeds that the add-on reads for itself.

Each has a row, as has a sitemap that the spider asks for. So both are leased, paid for, paced,
dated by their index and shared between workers in one way. But it is none of the user's pages,
which is all that most code needs to know: see ``pages.is_users_page``.
"""

from typing import Any, cast

import numpy as np

from scrapy_fedfresh.graph.pages import Flag
from scrapy_fedfresh.model.columns import Bools, Records, Rows

#: The flags of a source that the settings lead to, and of one that only a site has named.
NAMED, FOUND = Flag.OWN, Flag.OWN | Flag.FOUND
# The spider may want a source's URL as a page, and a setting may name one that was found. So each
# of the three has a key of its own.
NAMED_SALT = 0x5EED_FEED_5EED_FEED
FOUND_SALT = 0x0F0D_FEED_0F0D_FEED


def is_named(flags: Records | int) -> Bools:
    named: Any = flags & FOUND == NAMED
    return cast(Bools, named)


def is_found(flags: Records | int) -> Bools:
    found: Any = flags & FOUND == FOUND
    return cast(Bools, found)


def salts(flags: Records) -> Rows:
    """Return the bits in which each row's key differs from that of a page with its URL."""
    return np.select([is_named(flags), is_found(flags)], [NAMED_SALT, FOUND_SALT])


def twins(key: int) -> tuple[int, int, int]:
    """Return all the keys that the URL of the page with this key may have."""
    return key, key ^ NAMED_SALT, key ^ FOUND_SALT
