import logging
from time import time

import numpy as np

from scrapy_fedfresh.federation.averaging import Update
from scrapy_fedfresh.federation.events import (
    Problem,
    RoundAborted,
    RoundDone,
    StatusListener,
    Traffic,
    Waiting,
)
from scrapy_fedfresh.model.network import SIZE
from scrapy_fedfresh.storage.schema import FederationStatus
from tests.federation.nodes import Federation


def test_a_member_reports_waiting_its_rounds_and_its_traffic():
    federation, events = Federation(), []
    stats = federation.add(listener=events.append).member.stats
    federation.add()
    federation.add()
    federation.run(2.9)
    assert Waiting(1, 3) in events
    assert [event.number for event in events if isinstance(event, RoundDone)] == [1, 2]
    assert sum(event.sent for event in events if isinstance(event, Traffic)) == stats.bytes_sent > 0


def test_an_abort_is_a_problem_until_a_round_succeeds_even_with_logging_off(caplog):
    caplog.set_level(logging.CRITICAL, "scrapy_fedfresh")
    federation, listener, started_at = Federation(), StatusListener("shops", 3), time()
    first = federation.add(listener=listener)
    others = [federation.add(), federation.add()]
    for node in others:
        node.offer = Update(np.zeros(SIZE), 99)
    federation.run()
    at, cause = listener.status().last_abort
    assert started_at <= at <= time()
    assert cause.startswith("only 1 members answered")
    assert listener.status().problem == f"Round 1 aborted: {cause}"

    for node in others:
        node.offer = first.offer
    federation.run(1)
    assert listener.status() == FederationStatus(
        "shops", needed=3, members=3, rounds_done=1, rounds_aborted=1, last_abort=(at, cause)
    )


def test_text_from_a_peer_is_cut_and_made_storable():
    listener = StatusListener("shops", 3)
    listener(RoundAborted(1, "\ud800{cause}"))
    listener(Problem("x" * 10_000))
    assert listener.status().last_abort[1] == "?{cause}"
    assert listener.status().problem == "x" * 500
