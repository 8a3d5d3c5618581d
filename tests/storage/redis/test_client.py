"""Commands find their node while slots move and servers fail, and the settings name any server."""

import threading
from contextlib import closing

import pytest
import redis
from redis.sentinel import Sentinel
from scrapy.settings import Settings

from scrapy_fedfresh.coordinator.stores import connect
from scrapy_fedfresh.errors import AwayError, SettingError
from scrapy_fedfresh.federation.board import BoardError, RedisBoard
from scrapy_fedfresh.sentinel import SentinelRedis
from scrapy_fedfresh.storage.base import Batch, Table
from scrapy_fedfresh.storage.redis import connection
from scrapy_fedfresh.storage.redis.connection import RedisLink
from scrapy_fedfresh.storage.redis.store import RedisStore
from tests.harness.redis_failures import (
    SERVICE,
    fail_over,
    move_slot,
    moving_slot,
    owner_of,
    replicate,
    sentinel_settings,
    slot_of,
    wait_for,
    watch,
)
from tests.harness.redis_server import HOST, form_cluster, free_port
from tests.storage.redis.test_store import exchange, found

SLOT = slot_of("shop")
QUICK = {"socket_timeout": 0.5}


def open_store(settings, **params):
    settings = settings | {"REDIS_PARAMS": settings.get("REDIS_PARAMS", {}) | params}
    return closing(RedisStore(connect(Settings(settings)), "shop", write=True))


def test_commits_and_scans_go_on_while_the_slot_moves(redis_cluster, caplog):
    cells = dict.fromkeys(range(3000), b"card")
    with open_store(redis_cluster[0].settings) as store:
        batch = found([1])
        batch.cells[Table.CARDS] = cells
        store.commit(batch)
        scan = store.scan(Table.CARDS)
        numbers = list(next(scan))
        commit = threading.Thread(target=store.commit, args=[found([2])])
        with moving_slot(SLOT, redis_cluster):
            assert (len(list(store.details())), len(next(store.pages()))) == (1, 1)
            commit.start()
            wait_for(lambda: "is moving the frontier's slot" in caplog.text, "the warning")
        commit.join()
        numbers += [number for chunk in scan for number in chunk]
        assert sorted(numbers) == list(cells)
        move_slot(SLOT, redis_cluster)
        assert exchange(store, found([3])).size == 3


def test_a_frozen_node_holds_up_no_other_and_its_replica_is_found(redis_cluster, make_redis_server):
    primary = owner_of(SLOT, redis_cluster)
    replica = replicate(primary, make_redis_server(cluster=True), redis_cluster)
    other = next(x for x in "abc" if owner_of(slot_of(x), redis_cluster) is not primary)
    link = RedisLink(redis.Redis.from_url(primary.url, **QUICK))
    with (
        closing(RedisStore(link, "shop", write=True)) as store,
        closing(RedisStore(link, other, write=True)) as elsewhere,
    ):
        store.commit(found([1]))
        link.patience_s = 0
        with primary.frozen():
            with pytest.raises(AwayError, match="unreachable"):
                store.find([1])
            assert exchange(elsewhere, found([1])).size == 1

        link.patience_s = 30
        fail_over(primary, replica, freeze=True, takeover=True)
        assert exchange(store, found([2])).size == 2


def test_a_cluster_client_that_decodes_can_be_named_before_the_cluster_is_up(make_redis_server):
    node = make_redis_server(cluster=True)
    node.stop()
    named = node.settings | {"REDIS_PARAMS": {"redis_cls": "redis.RedisCluster"}}
    choices = [node.settings, named | {"REDIS_DECODE_RESPONSES": True}]
    clients = [connect(Settings(settings)) for settings in choices]
    boards = list(map(RedisBoard, clients))
    for board in boards:
        with pytest.raises(BoardError):
            board.names("table")

    form_cluster([node.start(), make_redis_server(cluster=True)])
    for board, client in zip(boards, clients, strict=True):
        for table in "abcdef":
            board.put(table, {b"\xff": b"\xfe"}, 60)
            assert board.get(table, [b"\xff"]) == [b"\xfe"]
        client.close()
    assert 0 < node.client.dbsize() < 6
    with open_store(choices[1]) as store:
        assert exchange(store, found([1])).size == 1


@pytest.mark.filterwarnings("ignore:.*retry_on_timeout")  # which scrapy-redis passes
def test_sentinel_leads_to_the_new_primary_however_it_is_named(redis_server, make_redis_server):
    replica = replicate(redis_server, make_redis_server())
    sentinel = watch(make_redis_server(sentinel=True), redis_server)
    settings = sentinel_settings(sentinel)
    settings["REDIS_PARAMS"]["sentinels"].insert(0, (HOST, free_port()))
    pool = Sentinel([(HOST, sentinel.port)]).master_for(SERVICE, **QUICK).connection_pool
    with (
        open_store(settings | {"REDIS_URL": "redis://unused/0"}, **QUICK) as one,
        open_store({}, connection_pool=pool) as two,
    ):
        one.commit(found([1]))
        fail_over(redis_server, replica, freeze=True)
        assert exchange(one, found([2])).size == 2
        assert sorted(exchange(two, found([3])).pages["key"]) == [1, 2]
    with SentinelRedis([f"{HOST}:{sentinel.port}"], SERVICE) as seeds:
        assert seeds.hlen("fedfresh:{shop}:details") == 3
        seeds.connection_pool.disconnect()
        seeds.connection_pool.sentinel_manager.sentinels[0].close()


@pytest.mark.parametrize("sentinels", [[], "host:26379", ["host:port"], [26379]])
def test_bad_sentinels_are_refused(sentinels):
    params = sentinel_settings()["REDIS_PARAMS"] | {"sentinels": sentinels}
    with pytest.raises(SettingError, match='"sentinels"'):
        connect(Settings({"REDIS_PARAMS": params}))


def test_a_connection_that_the_server_has_closed_gives_no_warning(redis_server, caplog):
    with open_store(redis_server.settings) as store:
        redis_server.client.client_kill_filter(_type="normal", skipme=True)
        redis_server.client.script_flush()
        assert exchange(store, Batch(documents={"feeds": ["x" * 1_000_000]})).size == 0
        assert store.document("feeds") == ["x" * 1_000_000]
    assert "unreachable" not in caplog.text


def test_redis_is_not_waited_for_long_while_a_crawl_starts(redis_server, monkeypatch):
    monkeypatch.setattr(connection, "START_PATIENCE_S", 0.1)
    with (
        open_store(redis_server.settings, **QUICK) as store,
        redis_server.frozen(),
        pytest.raises(AwayError, match="unreachable"),
    ):
        list(store.pages())
