from types import SimpleNamespace

import numpy as np

from scrapy_fedfresh.dates import DAY_S
from scrapy_fedfresh.lab import learning
from scrapy_fedfresh.lab.process_pool import ProcessPool
from tests.federation.nodes import Federation
from tests.federation.test_learner import DAY, Crawler, crawl

# The last node is never ready, so the others wait a day for it.
REVISITS = [200, 300, 900, 100]


def test_the_lab_seats_paces_and_averages_as_real_members_do():
    crawlers = [Crawler(seed, None) for seed in range(4)]
    for crawler, count in zip(crawlers, REVISITS, strict=True):
        crawler.revisit(count)
    runs = {str(c.seed): SimpleNamespace(schedule=c, advance=lambda until: None) for c in crawlers}
    rounds = learning.rounds(ProcessPool(runs, []), "federated", 0, 0, 2 * DAY_S, DAY_S)
    federation = Federation(4, kind=Crawler, interval_s=None).run(1)

    for revisits, seats in [(REVISITS, [0, 0, 0, 0]), ([0] * 4, [1, 1, 1, 0])]:
        next(rounds)
        assert crawl(federation, revisits, 0.6 * DAY) == seats
        for crawler, node in zip(crawlers, federation.nodes, strict=True):
            assert crawler.revisits() == node.revisits()
            assert np.abs(crawler.model.shared - node.model.shared).max() < 1e-4
