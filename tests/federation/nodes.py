"""Members on one board, driven by a simulated clock."""

from functools import cache

import numpy as np

from scrapy_fedfresh.federation.admission import Admission
from scrapy_fedfresh.federation.averaging import Update, average, contribution
from scrapy_fedfresh.federation.board import MemoryBoard
from scrapy_fedfresh.federation.identity import Identity
from scrapy_fedfresh.federation.member import Member
from scrapy_fedfresh.federation.pacing import Revisits
from scrapy_fedfresh.model.network import SIZE, initial_weights

INTERVAL_S = 600


@cache
def by_secret(secret="correct horse"):
    return Admission.by_secret("shops", secret)


class Node:
    """A learner that always offers the same update, and its member."""

    def __init__(self, seed, identity):
        rng = np.random.default_rng(seed)
        self.offer = Update(rng.normal(0, 0.03, SIZE), int(rng.integers(50, 400)), rng.random() / 4)
        self.identity = identity
        self.weights, self.record, self.agreed = initial_weights(), None, []
        self.spent, self.wake, self.skew_s, self.alive = 0, 0.0, 0.0, True
        self.member = None

    def revisits(self):
        return Revisits(self.offer.examples, 0)

    def update(self, agreed):
        return self.offer

    def spend(self):
        self.spent += 1

    def agree(self, weights, number, digest, record):
        self.weights, self.record = weights, record
        self.agreed.append((number, digest))


class Federation:
    def __init__(self, size=0, board=None, **options):
        self.board = board or MemoryBoard()
        self.nodes, self.now = [], 0.0
        for _ in range(size):
            self.add(**options)

    def add(
        self, identity=None, admission=None, view=None, interval_s=INTERVAL_S, kind=Node, **options
    ):
        node = kind(len(self.nodes), identity or Identity.generate())
        board = view(node) if view else self.board
        admission = admission or by_secret()
        node.member = Member(
            node.identity, admission, board, node, interval_s=interval_s, **options
        )
        node.wake = self.now
        self.nodes.append(node)
        return node

    def run(self, intervals=1.9, until=lambda: False):
        end = self.now + intervals * INTERVAL_S
        while not until():
            node = min((node for node in self.nodes if node.alive), key=lambda node: node.wake)
            if node.wake > end:
                self.now = end
                break
            self.now = max(self.now, node.wake)
            node.wake = node.member.step(self.now + node.skew_s) - node.skew_s
        return self


def plain_average(nodes):
    return average(initial_weights(), sum(contribution(node.offer) for node in nodes))


def holds_average(node, contributors):
    return np.abs(node.weights - plain_average(contributors)).max() < 2e-5
