"""What a store must do when several workers share it."""

import time

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from scrapy_fedfresh.errors import StateError
from scrapy_fedfresh.graph.pages import PAGE, Flag
from scrapy_fedfresh.storage.base import Allowance, Batch, Change, Presence
from scrapy_fedfresh.storage.migrations import LAYOUT
from scrapy_fedfresh.storage.redis import records
from scrapy_fedfresh.storage.redis import store as redis_store
from scrapy_fedfresh.storage.schema import PageRecord


def rows(keys, **columns):
    pages = np.zeros(len(keys), PAGE)
    pages["key"] = keys
    for name, value in columns.items():
        pages[name] = value
    return pages


def found(keys, **columns):
    requests = {key: (f"http://shop.example/{key}", b"request") for key in keys}
    return Batch(pages=rows(keys, **columns), requests=requests)


def exchange(store, batch=None):
    store.commit(Batch() if batch is None else batch)
    return store.news()


@pytest.fixture
def workers(open_redis_store, monkeypatch):
    """Two workers that both know pages 1 to 5."""
    monkeypatch.setattr(redis_store, "POLL_S", 0)
    with open_redis_store() as one, open_redis_store() as two:
        exchange(one, found([1, 2, 3, 4, 5]))
        assert sorted(exchange(two).pages["key"]) == [1, 2, 3, 4, 5]
        yield one, two


def test_a_page_is_leased_to_one_worker_until_it_is_released(workers):
    one, two = workers
    assert list(one.lease([1, 2])) == [1, 2]
    assert list(two.lease([2, 3])) == [3]
    assert sorted(exchange(two).leased) == [1, 2]
    exchange(one, Batch(released=[2]))
    assert list(two.lease([1, 2])) == [2]


def test_a_page_cannot_be_leased_on_an_outdated_row(workers):
    one, two = workers
    one.lease([1])
    exchange(one, Batch(pages=rows([1], revisits=7), released=[1]))
    assert two.lease([1]) == {}
    assert exchange(two).pages["revisits"].tolist() == [7]
    assert list(two.lease([1])) == [1]


def test_the_first_to_find_a_page_or_the_one_that_holds_it_writes_it(workers):
    one, two = workers
    one.lease([1])
    exchange(one, found([9], depth=1))
    news = exchange(two, found([1, 2, 9], depth=2))
    assert sorted(news.rejected) == [1, 9]
    pages = np.concatenate(list(two.pages()))
    assert sorted(pages[["key", "depth"]].tolist())[::5] == [(1, 0), (9, 1)]


def test_a_silent_workers_leases_lapse(workers, monkeypatch):
    one, two = workers
    one.lease([1])
    with monkeypatch.context() as patch:
        patch.setattr(redis_store, "LEASE_S", 0)
        exchange(one)
    news = exchange(two)
    assert (news.death, news.leased, news.others) == (True, [], 0)
    assert list(two.lease([1])) == [1]


def test_workers_draw_on_one_budget(workers):
    one, two = workers
    budget = Allowance(rate=1e-9, capacity=3, balance=3)
    for worker in workers:
        exchange(worker, Batch(presence=Presence(0, 0, True, budget)))
    assert (len(one.lease([1, 2])), len(two.lease([3, 4, 5]))) == (2, 1)
    exchange(one, Batch(released=[1, 2], presence=Presence(1, 0, False, budget)))
    assert len(two.lease([4, 5])) == 1


def test_a_hosts_turn_and_its_rest_hold_for_every_worker(workers):
    one, two = workers
    assert one.take_turn("a.example", 100) == 0
    assert 90 < two.take_turn("a.example", 100) <= 100
    one.take_turn("a.example", 0, holding=True)
    assert two.take_turn("a.example", 0) == 0
    exchange(one, Batch(hosts={"b.example": {"rest_until": time.time() + 600}}))
    assert two.take_turn("b.example", 1) > 590
    assert list(exchange(two).hosts) == ["b.example"]


def test_a_batch_that_is_sent_twice_counts_once(workers):
    one, _ = workers
    call = one._link.call
    one._link.call = lambda command: (call(command), call(command))[1]
    exchange(one, Batch(changes=[Change(1, "http://shop.example/1", "new")]))
    assert len(list(one.changes())) == 1


def test_a_worker_that_fell_behind_the_journal_reads_everything_again(workers, redis_server):
    one, two = workers
    for key in (6, 7):
        exchange(one, found([key]))
    redis_server.client.xtrim("fedfresh:{shop}:journal", maxlen=1, approximate=False)
    assert sorted(exchange(two).pages["key"]) == list(range(1, 8))


def test_times_are_stored_on_redis_s_clock(open_redis_store, monkeypatch):
    now = time.time()
    with open_redis_store() as exact, monkeypatch.context() as patch:
        patch.setattr(redis_store, "time", lambda: time.time() + 500)
        with open_redis_store() as fast:
            batch = found([1], fetched_at=now + 500)
            batch.hosts = {"a.example": {"rest_until": now + 560}}
            fast.commit(batch)
        assert next(exact.pages())["fetched_at"][0] == pytest.approx(now, abs=2)
        assert exact.hosts()["a.example"]["rest_until"] == pytest.approx(now + 60, abs=2)


def test_a_step_of_our_clock_moves_no_stored_time(open_redis_store, monkeypatch):
    with open_redis_store() as exact, open_redis_store() as stepping:
        monkeypatch.setattr(redis_store, "time", lambda: time.time() + 500)
        stepping.commit(found([1], fetched_at=time.time() + 500))
        assert next(exact.pages())["fetched_at"][0] == pytest.approx(time.time(), abs=5)


def test_a_rest_keeps_its_length_when_redis_s_clock_goes_back(workers, redis_server):
    one, two = workers
    before = time.time() + 3600
    exchange(one, Batch(hosts={"a.example": {"rest_until": before + 60}}))
    redis_server.client.hset("fedfresh:{shop}:meta", "active_at", before)
    exchange(two, found([6]))
    assert two.take_turn("a.example", 1) == pytest.approx(60, abs=5)


def test_rows_fill_more_than_one_string(open_redis_store, monkeypatch):
    layout = replace(LAYOUT, rows_per_key=4, tails_per_key=7)
    for module in "migrations", "redis.migration":
        monkeypatch.setattr(f"scrapy_fedfresh.storage.{module}.LAYOUT", layout)
    keys = list(range(1, 40))
    with open_redis_store() as one, open_redis_store() as two, open_redis_store() as three:
        one.commit(found(keys, barren=keys))
        assert two.find([39])[39][0]["barren"] == 39
        three.commit(found([40]))
        assert sorted(three.news().pages["barren"]) == keys
        pages = np.concatenate(list(one.pages()))
    assert (pages["key"].tolist(), pages["barren"].tolist()) == ([*keys, 40], [*keys, 0])


def test_a_newer_format_is_refused_and_left_alone(open_redis_store, redis_server):
    redis_server.client.hset("fedfresh:{shop}:meta", mapping={"format": 99, "epoch": "x"})
    with pytest.raises(StateError, match="format 99"):
        open_redis_store()
    assert redis_server.client.keys() == [b"fedfresh:{shop}:meta"]


@settings(derandomize=True, deadline=None)
@given(st.text(), st.binary(), st.binary(), st.booleans(), st.binary(min_size=1))
def test_a_detail_comes_back_whole(url, before, after, holds_url, record):
    request = before + url.encode() * holds_url + after
    packed = records.pack_request(url, request)
    detail = records.unpack_detail(bytes(4) + len(packed).to_bytes(4, "little") + packed + record)
    assert (detail.url, detail.request, detail.record) == (url, request, record)


@settings(derandomize=True, deadline=None)
@given(st.binary())
def test_any_bytes_give_a_detail_and_a_record_that_can_be_used(data):
    assert isinstance(records.unpack_detail(data).request, bytes)
    record = PageRecord.unpack(data)
    assert PageRecord.unpack(record.pack()) == record
    assert isinstance(record.child_arguments(), dict)


def test_mail_is_read_by_address_in_order_until_it_is_trimmed(workers):
    one, two = workers
    first = exchange(one, Batch(mail={"1": b"a", "2": b"b"})).last_mail
    last = exchange(two, Batch(mail={"1": b"c"})).last_mail
    assert one.mail(0, ["1"], own_until=last) == ([(first, "1", b"a"), (last, "1", b"c")], last)
    assert one.mail(0, ["1", "2"], own_until=0) == ([(last, "1", b"c")], last)
    assert two.mail(first, ["2"], own_until=last) == ([], last)
    exchange(one, Batch(mail_done=last))
    assert two.mail(0, ["1", "2"], own_until=last) == ([(last, "1", b"c")], last)


def test_workers_hear_each_others_notes_and_how_many_pages_are_stored(workers):
    one, two = workers
    dropped = rows([5], flags=Flag.DROPPED)
    exchange(one, Batch(dropped, presence=Presence(0, 0, False, None, b"note")))
    news = exchange(two)
    assert (news.notes, news.size) == ([b"note"], 4)
    assert exchange(two, found([5])).size == 5


def test_tokens_can_be_reserved_without_pages(workers):
    one, two = workers
    for store in workers:
        exchange(store, Batch(presence=Presence(0, 0, False, Allowance(1e-9, 5, 5))))
    assert (one.reserve(3), two.reserve(3), one.reserve(1)) == (3, 2, 0)


def test_a_worker_that_rejoins_has_given_up_its_leases(workers):
    one, two = workers
    one.lease([1])
    one.rejoin()
    news = exchange(two)
    assert (news.leased, news.others, news.death) == ([], 1, False)
    assert list(one.lease([2])) == [2]
