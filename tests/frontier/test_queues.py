import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from scrapy_fedfresh.frontier.queues import FreeSlots, HostQueues


def filled(hosts, levels):
    queue = HostQueues()
    queue.push(np.arange(len(hosts)), np.array(hosts), levels)
    return queue


def drain(queue, slots):
    queue.rewind()
    return list(iter(lambda: queue.pop(slots), None))


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 3), st.integers(-2, 2)), min_size=1))
def test_every_row_leaves_once_by_level_and_in_order_within_its_host(entries):
    hosts, levels = zip(*entries, strict=True)
    rows = drain(filled(hosts, levels), FreeSlots(1, 1))
    assert [levels[row] for row in rows] == sorted(levels, reverse=True)
    for host in set(hosts):
        own = [row for row in range(len(hosts)) if hosts[row] == host]
        assert [row for row in rows if hosts[row] == host] == sorted(own, key=lambda r: -levels[r])


def test_hosts_take_turns_and_one_without_room_keeps_its_pages():
    queue = filled([1, 1, 1, 2, 2, 3], [0] * 6)
    assert drain(queue, FreeSlots(9, 1, {3: 0})) == [0, 3, 1, 4, 2]
    assert not queue.waits_for(FreeSlots(9, 1, closed=frozenset({3})))
    assert drain(queue, FreeSlots(9, 1)) == [5]


def test_many_rows_at_once_leave_in_the_same_order_as_one_by_one():
    rng = np.random.default_rng(0)
    hosts, levels = rng.integers(2**32 - 40, 2**32, 3000), rng.integers(-2, 3, 3000) / 2
    singly = HostQueues()
    for row in range(3000):
        singly.push(np.array([row]), hosts[[row]], levels[[row]])
    together = filled(hosts[:100], levels[:100])
    together.push(np.arange(100, 3000), hosts[100:], levels[100:])
    assert drain(together, FreeSlots(1, 1)) == drain(singly, FreeSlots(1, 1))
