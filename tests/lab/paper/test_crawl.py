from functools import cache

import numpy as np
import pytest

from scrapy_fedfresh.dates import DAY_S
from scrapy_fedfresh.lab.paper import web
from scrapy_fedfresh.lab.paper.calibration import HEURISTICS
from scrapy_fedfresh.lab.paper.crawl import BreadthFirst, Crawl
from scrapy_fedfresh.lab.paper.trials import Design, Fleet
from scrapy_fedfresh.model.network import initial_weights

INTERVAL_S, PER_DAY = 2 * DAY_S, 50


def fleet(method, sharers=1):
    return Fleet(Design(nodes=4, weeks=2, pages=100, sharers=sharers), method, 1, INTERVAL_S)


@cache
def crawled(method):
    if method in HEURISTICS:
        crawl = Crawl(web.make_site(1, 0, 100, 2), HEURISTICS[method](), INTERVAL_S)
    else:
        crawl = fleet(method).crawl(0)
    crawl.advance(crawl.site.trace.end)
    return crawl


@pytest.fixture(scope="module", params=["breadth-first", "link-based", "federated"])
def crawl(request):
    return crawled(request.param)


def test_a_page_is_fetched_only_after_a_link_to_it_was_seen(crawl):
    site, fetches, seen_at = crawl.site, crawl.world.fetches, {web.HOME: -1}
    for page, at in zip(fetches.page.tolist(), fetches.at.tolist(), strict=True):
        assert seen_at[page] < at
        if at < site.trace.died_at[page]:
            for link in site.links(page, at).tolist():
                seen_at.setdefault(link, at)
    assert (site.trace.born_at[fetches.page] > web.START).any()


def test_first_fetches_and_revisits_together_keep_to_the_budget(crawl):
    at = crawl.world.fetches.at
    allowed = (at - web.START) / DAY_S * PER_DAY
    assert (np.arange(1, len(at) + 1) <= allowed + 1e-6).all()
    assert len(at) > 0.8 * 14 * PER_DAY


def test_the_link_heuristic_visits_the_home_page_more_than_breadth_first_does():
    plain, linked = (crawled(m).world.fetches.page for m in ("breadth-first", "link-based"))
    assert (linked == web.HOME).sum() > 2 * (plain == web.HOME).sum()


def test_the_frontier_hears_of_depth_links_and_newcomers():
    pages = crawled("federated").schedule.frontier.pages
    assert pages["depth"][:6].tolist() == [0, 1, 1, 1, 1, 2]
    assert (pages["outlinks"][0], pages["inlinks"].argmax()) == (4, 0)
    assert not pages["newcomer"][:20].any()
    assert pages["newcomer"][-1]


def test_a_crawler_that_overspends_is_stopped():
    class Greedy(BreadthFirst):
        def choose(self, now, tokens):
            return super().choose(now, tokens + 1)

    with pytest.raises(ValueError, match="tokens"):
        Crawl(web.make_site(1, 0, 50, 2), Greedy(), INTERVAL_S).advance(web.START + DAY_S)


def test_a_node_starts_from_blank_weights():
    model = fleet("federated").crawl(0).schedule.model
    assert model.weights == pytest.approx(initial_weights(), abs=1e-6)


def test_a_node_with_a_site_of_its_own_posts_only_greetings():
    tally = crawled("federated").mailbox.courier.record.tally
    assert (tally.sent, tally.read) == (0, 0)
    assert 0 < tally.bytes_sent < 14 * 500


def test_notices_spare_the_nodes_that_share_a_site_and_reach_no_other():
    maker = fleet("federated", sharers=2)
    first, apart, second = map(maker.crawl, range(3))
    for crawl in (first, apart):
        crawl.advance(until := web.START + 8 * DAY_S)
    assert first.site.trace.urls == second.site.trace.urls != apart.site.trace.urls
    assert until - DAY_S < second.world.fetches.at[-1] < until
    assert min(first.mailbox.notices.spared, second.mailbox.notices.spared) > 0
    assert apart.mailbox.courier.record.tally.read == 0
