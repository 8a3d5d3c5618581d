import numpy as np
import pytest

from scrapy_fedfresh.graph.pages import PAGE, START, PageTable
from scrapy_fedfresh.graph.tree import with_descendants


@pytest.mark.parametrize("seed", range(20))
def test_descendants_are_those_that_a_walk_upwards_finds(seed):
    rng = np.random.default_rng(seed)
    count = int(rng.integers(1, 200))
    rows = np.zeros(count, PAGE)
    rows["key"] = np.arange(count) + 10
    # Long chains, and the cycles that an older format may hold.
    chained = rng.random(count) < 0.7
    rows["parent"] = np.where(chained, rows["key"] - 1, rng.integers(9, count + 10, count))
    rows["parent"][rows["parent"] < 10] = START
    pages = PageTable()
    pages.append(rows)
    chosen, roots = rng.random(count) < 0.03, rng.random(count) < 0.03

    def is_under(row):
        for _ in range(count):
            if chosen[row] or roots[row] or rows["parent"][row] == START:
                break
            row = rows["parent"][row] - 10
        return chosen[row]

    assert with_descendants(pages, chosen, roots).tolist() == list(map(is_under, range(count)))
