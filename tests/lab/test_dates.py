"""What a replay with stated dates shows to its policy."""

import numpy as np

from scrapy_fedfresh.dates import DAY_S
from scrapy_fedfresh.lab.replay import Setup, node_run
from scrapy_fedfresh.lab.trace import Life
from scrapy_fedfresh.lab.world import World
from tests.lab.sites import START, lives, log, trace


def test_a_page_states_its_last_event_but_no_creation_from_before_the_record():
    first = START - 9 * DAY_S
    made = [
        Life("a", first - 99 * DAY_S),
        Life("b", first - 5, changes_at=[first + 70, START - 30, START + 10, START + 50]),
        Life("c", START - 400),
        Life("d", START + 20),
    ]
    world = World(site := trace(made))
    assert site.dated_at.tolist() == [first, START - 30, START - 400, START + 20]
    world.births(START + 40)
    world.fetch(np.arange(2), START + 40)
    assert world.dates(np.arange(2)).tolist() == [first, START + 10]


def test_dates_never_tell_when_the_first_change_is_to_come():
    assert trace([Life("a", 0, changes_at=[START + 2 * DAY_S])]).dated_at.tolist() == [START]


def test_the_past_sways_a_replay_only_with_dates():
    plain, edited = lives(1), lives(1)
    for life in edited[:3]:
        life.changes_at.insert(0, life.born_at + 100)
    for dates in (False, True):
        logs = [log(node_run(trace(x), Setup("local", dates=dates))) for x in (plain, edited)]
        assert (logs[0] != logs[1]) == dates
