"""Which pages are lists: start pages, categories, pagination, API pages and sitemaps.

A list leads to other pages, and is not just one item's page with a few links. New pages and items
show there first, so every single run reads them all.
"""

import numpy as np

from scrapy_fedfresh.graph.pages import START, Flag, PageTable, have_one_item, is_stored, parts
from scrapy_fedfresh.model.columns import Bools, Hint, Rows

# An item's page may have this many of its own, for variants or reviews.
MOST_SUBPAGES = 7
# So many pages of one callback may be categories or products. To read them costs little.
MOST_SHORT_LISTS = 7


def are_lists(pages: PageTable) -> Bools:
    """Say of every row whether its page is a list."""
    flags = pages["flags"]
    fetched = is_stored(flags)
    above = _parent_rows(pages)
    leads = fetched & _lead_to_others(pages, _counts(above, len(flags)))
    if not leads.any():
        return np.asarray(leads)
    callbacks = pages["callback"]
    entries = _counts(above[callbacks != callbacks[above]], len(flags))  # with other callbacks
    ends = _continue_their_parents(pages, leads, above, entries) | _are_among(pages, leads)
    ends |= _are_few_categories(pages, leads, fetched & ~leads, entries)
    return np.asarray(leads | (fetched & ends))


def _parent_rows(pages: PageTable) -> Rows:
    above = np.empty(len(pages), np.int32)
    for part in parts(len(pages)):
        keys, places = np.unique(pages["parent"][part], return_inverse=True)
        above[part] = pages.find_all(keys)[places]
    return above


def _counts(numbers: Rows, length: int) -> Rows:
    """Count each number but -1. ``np.bincount`` would take four times the memory."""
    counts = np.zeros(length + 1, np.int32)
    for part in parts(len(numbers)):
        np.add.at(counts, numbers[part], np.int32(1))
    return counts[:-1]


def _lead_to_others(pages: PageTable, children: Rows) -> Bools:
    flags, has_links = pages["flags"], pages["outlinks"] > 0
    has_items, has_many = flags & Flag.HAS_ITEMS > 0, flags & Flag.MANY_ITEMS > 0
    # Children in other workers' shards cannot be counted.
    has_children = has_links if pages.elsewhere else children > 0
    # For a spider without items, each page's text stands in for its one item.
    only_links = ~has_items & (has_links if has_items.any() else has_children)
    goes_on = has_children | (flags & Flag.STEPS > 0)
    is_start = (pages["parent"] == START) & (has_links | has_many)
    is_hub = (children > MOST_SUBPAGES) | (pages["hint"] & Hint.LIST > 0) * bool(pages.elsewhere)
    return np.asarray(only_links | (goes_on & (has_many | ~has_items)) | is_start | is_hub)


def _continue_their_parents(pages: PageTable, leads: Bools, above: Rows, entries: Rows) -> Bools:
    """The last page of a list has no link to a next, and perhaps one entry or none."""
    flags, callbacks = pages["flags"], pages["callback"]
    follows = (above >= 0) & leads[above] & (callbacks == callbacks[above])
    is_empty = (flags & Flag.HAS_ITEMS == 0) & (flags & Flag.HAS_ITEMS).any()
    is_only = (_counts(above[follows], len(above)) == 1)[above]
    is_alike = (flags[above] & Flag.MANY_ITEMS > 0) & (is_only | (flags & Flag.MANY_ITEMS > 0))
    is_next = is_only & (entries > 0)[above]  # it may have an item of its own, such as a total
    return np.asarray(follows & (is_empty | is_alike | is_next))


def _are_among(pages: PageTable, leads: Bools) -> Bools:
    """A category that fits on one page has the callback of those that do not."""
    flags = pages["flags"]
    # Lists of links and lists of items are kinds of their own, even if they share a callback.
    kinds = pages["callback"].astype(np.int32) << 1 | (flags & Flag.HAS_ITEMS > 0)
    singles = ~leads & have_one_item(flags)
    lists, others = (_counts(kinds[x], 2**17) for x in (leads, singles))
    lists[kinds[leads & (flags & Flag.MANY_ITEMS > 0)]] += 1  # a list of items wins a tie
    is_list_kind = (lists > others) & (flags & Flag.HAS_ITEMS).any()
    is_list_kind[:2] = False  # the callback is not known
    # An empty category has no items, even where the others do.
    return np.asarray(is_list_kind[kinds] | is_list_kind[kinds | 1])


def _are_few_categories(pages: PageTable, leads: Bools, rest: Bools, entries: Rows) -> Bools:
    """Short categories with an item each look like products with variants, but a site has few."""
    callbacks, heads = pages["callback"], rest & (entries > 0)
    lists, others = (_counts(callbacks[x], 2**16) for x in (leads, rest))
    linked = np.bincount(callbacks[heads], entries[heads], 2**16)
    is_list_kind = (others <= MOST_SHORT_LISTS) & (linked > np.where(lists, 0, others))
    is_list_kind[0] = False  # the callback is not known
    return np.asarray(is_list_kind[callbacks])
