import numpy as np

from scrapy_fedfresh.frontier.lists import Neighbours, are_lists
from scrapy_fedfresh.frontier.pages import PAGE, START, Flag, PageTable

NONE, ONE, MANY = 0, Flag.HAS_ITEMS, Flag.HAS_ITEMS | Flag.MANY_ITEMS


def table(pages):
    """Each page is a key with its parent, section and items."""
    rows = np.zeros(len(pages), PAGE)
    rows[["key", "parent", "section", "flags"]] = [(key, *x) for key, x in pages.items()]
    rows["flags"] |= Flag.FETCHED
    (made := PageTable()).append(rows)
    return made


def test_a_short_last_page_is_a_list_and_a_product_beside_one_with_variants_is_not():
    pages = table(
        {10: (START, 1, MANY), 11: (10, 2, ONE)}
        | {20: (START, 3, MANY), 21: (START, 3, ONE), 22: (START, 3, NONE)}
        | {30: (20, 4, MANY), 31: (20, 4, ONE), 32: (20, 4, ONE)}
    )
    lists = are_lists(pages, np.arange(len(pages)))
    assert pages["key"][lists].tolist() == [10, 11, 20, 21, 22, 30]


def test_neighbours_are_the_pages_before_after_and_beside():
    pages = table(
        {10: (START, 1, MANY), 11: (10, 1, MANY), 12: (10, 1, MANY), 13: (12, 1, MANY)}
        | {14: (13, 1, MANY), 20: (START, 2, MANY), 21: (START, 2, MANY)}
    )
    for key, others in {12: {10, 11, 13}, 14: {13}, 20: {21}}.items():
        assert set(Neighbours(pages).take(pages.take(pages.rows([key])))) - {key} == others
