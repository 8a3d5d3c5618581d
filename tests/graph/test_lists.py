import numpy as np
import pytest

from scrapy_fedfresh.graph.lists import are_lists
from scrapy_fedfresh.graph.pages import PAGE, START, Flag, PageTable


def lists_among(*pages):
    """Each page is its parent's place, its callback, and whether it has an item."""
    rows = np.zeros(len(pages), PAGE)
    rows["key"] = np.arange(len(pages)) + 10
    for row, (parent, callback, has_item) in zip(rows, pages, strict=True):
        row["parent"], row["callback"] = START if parent is None else parent + 10, callback
        row["flags"] = Flag.FETCHED | Flag.HAS_ITEMS * has_item
    rows["outlinks"] = [np.count_nonzero(rows["parent"] == key) for key in rows["key"]]
    table = PageTable()
    table.append(rows)
    return np.flatnonzero(are_lists(table)).tolist()


HOME = (None, 1, False)


def test_the_last_page_of_a_list_may_have_a_total():
    categories = [(0, 2, False)] * 9
    last_pages = [(n, 2, True) for n in range(1, 10)]
    products = [(n, 3, True) for n in range(1, 19)]
    assert lists_among(HOME, *categories, *last_pages, *products) == list(range(19))


@pytest.mark.parametrize(
    ("count", "links", "are_read"), [(3, 2, True), (3, 1, False), (8, 2, False)]
)
def test_a_few_pages_with_one_item_and_several_links_are_categories(count, links, are_read):
    below = [(n + 1, 3, True) for n in range(count)] * links
    found = lists_among(HOME, *[(0, 2, True)] * count, *below)
    assert found == list(range(1 + count * are_read))


def test_an_empty_category_is_a_list_where_the_others_have_items():
    categories = [(0, 2, True), (0, 2, True), (0, 2, False)]
    products = [(1, 3, True), (2, 3, True)] * 8
    assert lists_among(HOME, *categories, *[(0, 2, False)] * 8, *products) == list(range(12))
