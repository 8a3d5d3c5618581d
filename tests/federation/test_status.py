import numpy as np

from scrapy_fedfresh.federation.averaging import Update
from scrapy_fedfresh.federation.status import Standing
from scrapy_fedfresh.model.network import SIZE
from tests.federation.nodes import Federation


def test_an_abort_keeps_its_reason_and_is_a_problem_until_a_round_succeeds():
    federation, standing = Federation(3), Standing("shops", 3)
    first, *others = federation.nodes
    for node in others:
        node.offer = Update(np.zeros(SIZE), 0)
    with standing.listening():
        federation.run()
    standing.follow(first.member.stats, 7.0)
    at, reason = standing.dump()["last_abort"]
    assert at == 7.0
    assert reason.startswith("only 1 of 3 members have anything to contribute")
    assert reason in standing.dump()["problem"]

    for node in others:
        node.offer = first.offer
    federation.run()
    standing.follow(first.member.stats, 9.0)
    assert (standing.dump()["problem"], standing.dump()["last_abort"]) == (None, (at, reason))
