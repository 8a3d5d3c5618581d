"""Batches and couriers, on a board in memory."""

from collections import deque

import numpy as np
import pytest

from scrapy_fedfresh.dates import DAY_S
from scrapy_fedfresh.federation.admission import Admission
from scrapy_fedfresh.federation.board import MOST_BYTES, MemoryBoard
from scrapy_fedfresh.federation.identity import Identity
from scrapy_fedfresh.federation.notices.batches import OLDEST_S, BatchError, Feed
from scrapy_fedfresh.federation.notices.circle import circle_key
from scrapy_fedfresh.federation.notices.courier import Courier
from scrapy_fedfresh.hints.notices import NOTICE, Word
from scrapy_fedfresh.storage.notices import NoticeRecord
from tests.hints.test_notices import HOST, Reader

KEY, NOW = b"k" * 32, 20_000.25 * DAY_S
FEED = Feed(KEY, HOST, int(NOW // DAY_S))


def quiet(keys, until=NOW):
    return np.array([(key, HOST, Word.UNCHANGED, until - DAY_S, until) for key in keys], NOTICE)


@pytest.mark.parametrize("seed", range(20))
def test_notices_come_back_whole_and_never_later_than_they_were(seed):
    rng = np.random.default_rng(seed)
    sent = quiet(rng.integers(-(2**63), 2**63, rng.integers(1, 5000)))
    sent["word"] = rng.integers(Word.SEEN, Word.GONE + 1, len(sent))
    sent["until"] -= OLDEST_S * rng.random(len(sent)) ** 8
    sent["since"] = sent["until"] - rng.uniform(60, 30 * DAY_S, len(sent))
    frames = list(FEED.pack(sent, NOW, 0))
    read = np.concatenate([FEED.unpack(frame, NOW + 5, 0) for frame in frames])
    assert (read[["key", "host", "word"]] == sent[["key", "host", "word"]]).all()
    assert ((sent["until"] - 64 <= read["until"]) & (read["until"] <= sent["until"])).all()
    assert read["since"] == pytest.approx(sent["since"], abs=0.25)
    assert sum(map(len, frames)) < 16 * len(sent) + 400


def test_a_clock_that_is_hours_ahead_vouches_for_no_time_to_come():
    [frame] = FEED.pack(quiet([1], NOW + 3 * 3600), NOW + 3 * 3600, ahead_s=3 * 3600)
    assert FEED.unpack(frame, NOW + 8 * 3600, ahead_s=0)["until"] == pytest.approx(NOW, abs=1)


def test_a_batch_holds_only_for_its_own_key_host_and_day():
    [frame], day = FEED.pack(quiet([1]), NOW, 0), int(NOW // DAY_S)
    for other in (Feed(b"x" * 32, HOST, day), Feed(KEY, HOST + 1, day), Feed(KEY, HOST, day + 1)):
        assert other.name != FEED.name
        with pytest.raises(BatchError, match="forged"):
            other.unpack(frame, NOW, 0)


class Node(Reader):
    def __init__(self, board, keys):
        super().__init__(keys, NOW - DAY_S)
        self.courier = Courier(board, KEY, NoticeRecord(), self.frontier, self.notices)
        self.keys, self.tally = keys, self.courier.record.tally

    def run(self, now):
        self.notices.outbox.append(quiet(self.keys, now))
        deque(self.courier.exchange(now, last=True), 0)
        self.notices.catch_up(now)


def test_bad_batches_are_dropped_and_counted_and_the_others_are_read():
    board = MemoryBoard()
    [good] = FEED.pack(quiet([10]), NOW, 0)
    endless = quiet([11])
    endless["since"] = -np.inf
    board.feeds[FEED.name] = [
        good[:-1] + bytes([good[-1] ^ 1]),
        b"\x02" + good[1:],
        b"\x01" * (MOST_BYTES + 1),
        good[:-1],
        *FEED.pack(quiet([12], NOW + 7200), NOW + 7200, 0),
        *FEED.pack(endless, NOW, 0),
        good,
    ]
    node = Node(board, [10, 11, 12])
    node.run(NOW)
    board.append(FEED.name, good, DAY_S)
    node.run(NOW + 1)
    once = dict.fromkeys(["forged", "other_release", "from_the_future", "malformed", "replayed"], 1)
    assert node.tally.dropped == once | {"wrong_size": 2}
    assert (node.pages["told_s"] > 0).tolist() == [True, False, False]


def test_members_with_no_page_in_common_pass_under_a_kilobyte_a_day():
    board = MemoryBoard()
    nodes = [Node(board, range(first, first + 500)) for first in range(1000, 6000, 1000)]
    for hour in range(0, 5 * 24, 6):
        for node in nodes:
            node.run(NOW + hour * 3600)
    for node in nodes:
        assert (node.tally.sent, node.tally.read, node.courier.record.members) == (0, 0, 0)
        assert 0 < node.tally.bytes_sent + node.tally.bytes_read < 5 * 1000


def test_members_count_each_other_and_do_not_read_their_own_notices():
    board = MemoryBoard()
    nodes = [Node(board, range(100, 150)) for _ in range(3)]
    for day in range(3):
        for place, node in enumerate(nodes):
            node.run(NOW + day * DAY_S + place)
    assert [node.courier.record.members for node in nodes] == [2, 2, 2]
    assert nodes[-1].tally.read == sum(node.tally.sent for node in nodes[:-1])


def test_a_roster_takes_no_key_from_outside_and_a_new_roster_has_a_new_one():
    board, (first, second, struck_off) = MemoryBoard(), (Identity.generate() for _ in range(3))
    before, after = (
        Admission.by_roster("grocers", "\n".join(each.roster_line() for each in members))
        for members in ([first, second, struck_off], [first, second])
    )
    old = circle_key(before, struck_off, board)
    assert circle_key(before, first, board) == old

    planted = b"p" * 32
    forgery = after.seal(after.card(first.public) + planted + struck_off.sign(planted))
    board.append(f"circle:{after.members_digest.hex()[:24]}", forgery, DAY_S)
    assert circle_key(after, first, board) == circle_key(after, second, board) not in (old, planted)


def test_nothing_is_posted_of_a_host_that_has_proved_private_since():
    node = Node(board := MemoryBoard(), range(100, 150))
    node.notices.private.add(HOST)
    node.run(NOW)
    assert (board.feeds, node.courier.record.hosts) == ({}, {})


def test_findings_that_have_waited_a_day_for_a_reader_are_not_posted():
    first, second = (Node(board, range(100, 150)) for board in [MemoryBoard()] * 2)
    first.run(NOW)
    second.run(NOW + DAY_S)
    deque(first.courier.exchange(NOW + DAY_S + 1, last=True), 0)
    assert (first.courier.record.members, first.tally.sent) == (1, 0)
