"""Members whose updates come from real change models."""

from itertools import combinations

import numpy as np
import pytest

from scrapy_fedfresh.federation import learner
from scrapy_fedfresh.federation.pacing import FIRST_EXAMPLES, PATIENCE_S
from scrapy_fedfresh.model.change_model import ChangeModel, Parts
from scrapy_fedfresh.model.network import initial_weights
from scrapy_fedfresh.model.network.training import EXAMPLE
from tests.federation.nodes import INTERVAL_S, Federation, Node

DAY = PATIENCE_S / INTERVAL_S


class Crawler(Node):
    """Its pages change faster than local evidence says, by a feature of its own."""

    def __init__(self, seed, identity):
        super().__init__(seed, identity)
        self.seed, self.rng, self.sent = seed, np.random.default_rng(seed), []
        self.model = ChangeModel(np.random.default_rng(seed), Parts())

    def revisit(self, count):
        examples = np.zeros(count, EXAMPLE)
        examples["features"] = features = self.rng.normal(size=examples["features"].shape) / 2
        examples["hazard"] = 0.2
        hazard = 0.2 * np.exp(features[:, self.seed] / 2)
        examples["changed"] = self.rng.random(count) < -np.expm1(-hazard)
        self.model.trainer.remember(examples)
        self.model.unshared += count
        self.model.train()

    def revisits(self):
        return learner.revisits(self.model)

    def update(self, agreed):
        self.offer = learner.update(self.model.fork(agreed))
        return self.offer

    def spend(self):
        self.sent.append(self.offer.delta / np.linalg.norm(self.offer.delta))
        learner.spend(self.model)

    def agree(self, weights, number, digest, record):
        super().agree(weights, number, digest, record)
        self.model.consider(weights)


def crawl(federation, revisits, intervals=1.0):
    for node, count in zip(federation.nodes, revisits, strict=True):
        if count:
            node.revisit(count)
    return [len(node.sent) for node in federation.run(intervals).nodes]


def test_old_revisits_and_a_few_new_ones_earn_no_seat():
    federation = Federation(3, kind=Crawler)
    assert crawl(federation, [500, 500, 500], 1.9) == [1, 1, 1]
    assert crawl(federation, [500, 1, 0], 5) == [1, 1, 1]
    assert crawl(federation, [0, 15, 16]) == [2, 2, 2]


def test_a_long_log_does_not_make_a_nodes_updates_alike():
    federation = Federation(3, kind=Crawler)
    crawl(federation, [5000] * 3, 1.5)
    for _ in range(6):
        crawl(federation, [64] * 3)
    for node in federation.nodes:
        cosines = [first @ second for first, second in combinations(node.sent, 2)]
        assert len(node.sent) == 7
        assert np.mean(cosines) < 0.3
        assert max(cosines) < 0.9


def test_a_busy_crawl_makes_no_more_than_its_share_of_a_step():
    federation = Federation(10, kind=Crawler)
    crawl(federation, [12_800] + [128] * 9, 1.9)
    step = federation.nodes[0].weights - initial_weights()
    parts = np.linalg.lstsq(
        np.array([node.sent[0] for node in federation.nodes]).T, step, rcond=None
    )[0]
    assert parts[0] / parts.sum() < 2 / 11 + 0.01


def test_without_an_interval_a_round_comes_each_time_that_the_evidence_doubles():
    federation = Federation(3, kind=Crawler, interval_s=None)
    rounds = [crawl(federation, [FIRST_EXAMPLES] * 3, 2)[0] for _ in range(8)]
    assert rounds == [1, 2, 2, 3, 3, 3, 3, 4]


def test_members_that_are_ready_wait_a_day_for_one_that_is_not():
    federation = Federation(4, kind=Crawler, interval_s=None).run(1)
    assert crawl(federation, [200, 200, 200, 100], 0.9 * DAY) == [0, 0, 0, 0]
    assert crawl(federation, [0] * 4, 0.2 * DAY) == [1, 1, 1, 0]
    assert federation.nodes[3].agreed == federation.nodes[0].agreed


def test_a_day_with_nothing_new_costs_next_to_nothing():
    federation = Federation(3, kind=Crawler, interval_s=None)
    crawl(federation, [200] * 3, 12)
    stats = federation.nodes[0].member.stats
    before = stats.bytes_sent + stats.bytes_received
    assert crawl(federation, [0] * 3, DAY) == [1, 1, 1]
    assert stats.bytes_sent + stats.bytes_received - before == pytest.approx(24 * 13, abs=13)
