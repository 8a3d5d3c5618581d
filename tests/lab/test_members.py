from functools import cache

import numpy as np
import pytest

from scrapy_fedfresh.dates import DAY_S
from scrapy_fedfresh.lab.members import Sharing, share_of
from scrapy_fedfresh.lab.node import FIRST_KEY
from scrapy_fedfresh.lab.replay import Setup, replay
from tests.lab import sites

DAYS = 3
TRACE = sites.trace(sites.lives(1, pages=100, days=DAYS), DAYS)


@cache
def replayed(sharing=None, every_s=0):
    setup = Setup("local", DAY_S / 2, every_s, sharing=sharing)
    return replay({"site": TRACE}, setup, jobs=1).sites["site"]


@pytest.mark.parametrize("every_s", [0, DAY_S / 8])
def test_notices_make_the_first_node_fresher_on_the_same_budget(every_s):
    alone, member = replayed(None, every_s), replayed(Sharing(5), every_s)
    assert member.stale_ratio < 0.9 * alone.stale_ratio
    assert member.fetches <= 2 * DAYS * TRACE.mean_pages + 1


@pytest.mark.parametrize("lie", ["changed", "unchanged"])
def test_a_liar_leaves_the_others_no_worse_off_than_alone(lie):
    assert replayed(Sharing(5, lie=lie)).stale_ratio < replayed().stale_ratio


def test_a_share_of_a_site_keeps_its_pages_keys_and_changes():
    part, keys = share_of(TRACE, 0.3, [1])
    pages = keys - FIRST_KEY
    assert 15 < len(pages) < 45
    assert part.urls == [TRACE.urls[page] for page in pages]
    is_kept = np.isin(TRACE.change_page, pages)
    assert (pages[part.change_page] == TRACE.change_page[is_kept]).all()
    assert (part.change_at == TRACE.change_at[is_kept]).all()
