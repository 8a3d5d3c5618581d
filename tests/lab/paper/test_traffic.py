import numpy as np

from scrapy_fedfresh.dates import DAY_S
from scrapy_fedfresh.lab.paper.traffic import exchange
from scrapy_fedfresh.lab.paper.web import START
from scrapy_fedfresh.model.network import SIZE


def exchanged(revisits):
    return exchange([START + np.linspace(0, DAY_S, revisits)] * 4, START + 2 * DAY_S)


def test_traffic_follows_the_evidence_and_not_the_time():
    idle, busy = exchanged(100), exchanged(600)
    assert (idle.rounds, busy.rounds) == (0, 2)
    assert idle.payload_bytes < 2000 < 2 * 5 * SIZE < busy.payload_bytes
    assert busy == exchanged(600)
