"""Scripts name their keys, write all or nothing, and write nothing when there is nothing to say."""

import time
from contextlib import closing

import numpy as np
import pytest
import redis

from scrapy_fedfresh.errors import StateError
from scrapy_fedfresh.frontier.outcomes import OBSERVATION
from scrapy_fedfresh.storage.base import Allowance, Batch, Change, Presence, Table
from scrapy_fedfresh.storage.redis import connection, keyspace
from scrapy_fedfresh.storage.redis import store as redis_store
from tests.harness.redis_failures import replicate
from tests.harness.workers import redis_state
from tests.releases.frozen import Frozen
from tests.storage.redis.test_store import exchange, found
from tests.storage.test_dump import everything

PREFIX = "fedfresh:{shop}:"
BUDGET = Allowance(1, 100, 100)
WRITTEN = """
    meta workers leases journal details rows:0 tails:0 hosts rests documents orders observations
    changes mail cards
"""
# Put before a script, it refuses what only some servers would get wrong.
STRICT = """
local real, named = redis, {}
for _, name in ipairs(KEYS) do named[name] = true end
local redis = setmetatable({call = function(...)
  for _, argument in ipairs({...}) do
    assert(type(argument) == 'string', 'an argument is not a string')
    assert(named[argument] or not string.find(argument, '^fedfresh:'), 'a key is not declared')
  end
  return real.call(...)
end}, {__index = real})
"""


@pytest.fixture(autouse=True)
def strict_scripts(monkeypatch):
    source_of = keyspace.source_of
    monkeypatch.setattr(keyspace, "source_of", lambda x: source_of(x).replace("\n", STRICT, 1))
    monkeypatch.setattr(redis_store, "POLL_S", 0)


def full_batch(*keys):
    batch = found(keys, barren=1)
    batch.observations = np.zeros(2, OBSERVATION)
    batch.changes = [Change(1, "http://shop.example/", "new")]
    batch.hosts = {"shop.example": {"rest_until": time.time() + 60}}
    batch.documents, batch.mail = {"feeds": list(keys)}, {"1": b"letter"}
    batch.cells[Table.CARDS] = {keys[0]: b"card", 0: None}
    batch.released, batch.orders_done, batch.mail_done = [1], ["1-0"], keys[0]
    batch.presence = Presence(1, 0, True, BUDGET, b"note")
    return batch


def use_everything(store):
    store.post([b"order"])
    exchange(store, full_batch(1, 2))
    assert list(store.lease([1])) == [1]
    assert store.take_turn("other.example", 1) == 0
    assert store.reserve(1) == 1
    assert store.mail(0, ["1"], own_until=2**52)[0]
    assert list(store.find([2])) == [2]


def writes_so_far(server):
    return server.client.info("persistence")["rdb_changes_since_last_save"]


def open_as(server, rules):
    server.client.execute_command("ACL", "SETUSER", "crawler", "reset", "on", ">x", *rules.split())
    client = redis.Redis.from_url(server.url, username="crawler", password="x")
    return closing(redis_store.RedisStore(client, "shop", write=True))


def test_large_numbers_are_written_in_full(open_redis_store, redis_server):
    with open_redis_store():
        counts = dict.fromkeys(["journal", "observations", "changes"], 10**8 - 1)
        redis_server.client.hset(PREFIX + "meta", mapping=counts)
    with open_redis_store() as one, open_redis_store() as two:
        use_everything(one)
        assert sorted(exchange(two).pages["key"]) == [1, 2]
        assert [number for number, _ in two.changes(10**8 - 1)] == [10**8]
    assert redis_server.client.hget(PREFIX + "meta", "journal") == b"100000000"


def test_the_release_s_state_is_read_and_converted_with_declared_keys(redis_server):
    frozen = Frozen("v1/shop-redis")
    frozen.restore_redis(redis_server.client)
    redis_server.client.delete(f"fedfresh:{{{frozen.state}}}:workers")
    contents = []
    for write in False, True:
        client = redis.Redis.from_url(redis_server.url)
        with closing(redis_store.RedisStore(client, frozen.state, write=write)) as store:
            contents.append(everything(store))
            assert len(store.find(list(contents[0][0]))) == len(contents[0][0])
    assert contents[0] == contents[1]


def test_a_commit_that_meets_damage_writes_nothing(open_redis_store, redis_server):
    client = redis_server.client
    damages = [
        lambda x=PREFIX + name: (client.delete(x), client.lpush(x, 1)) for name in WRITTEN.split()
    ]
    damages += [
        lambda x=PREFIX + name, kept=kept: client.xadd(x, {1: 1}, f"{2**52}", kept, False)
        for name in ("journal", "observations", "changes", "mail")
        for kept in (9, 0)
    ]
    damages += [
        lambda x=field: client.hset(PREFIX + "meta", x, "nan")
        for field in ("pages", "journal", "changes", "balance")
    ]
    damages += [
        lambda: client.hset(PREFIX + "workers", "other", b"\xc1"),
        lambda: client.hset(PREFIX + "workers", "other", b"\x01"),
        lambda: client.delete(PREFIX + "details"),
        lambda: client.delete(PREFIX + "rows:0"),
    ]
    for damage in damages:
        client.flushall()
        with open_redis_store() as store:
            use_everything(store)
            damage()
            before = writes_so_far(redis_server)
            with pytest.raises(StateError, match=r"(corrupt|lost its key).*another FEDFRESH_STATE"):
                store.commit(full_batch(3))
            assert writes_so_far(redis_server) == before


def test_a_commit_that_the_acl_forbids_in_part_writes_nothing(redis_server):
    for command in "hset", "hdel", "setrange", "zadd", "xadd", "xtrim", "xdel", "xlen", "evalsha":
        redis_server.client.flushall()
        with open_as(redis_server, connection.RIGHTS) as store:
            use_everything(store)
            redis_server.client.execute_command("ACL", "SETUSER", "crawler", f"-{command}")
            before = writes_so_far(redis_server)
            with pytest.raises(StateError, match="The ACL of Redis") as refusal:
                store.commit(full_batch(3))
            assert writes_so_far(redis_server) == before
            cure = str(refusal.value).split("`")[1].replace("NAME", "crawler")
            redis_server.client.execute_command(*cure.split())
            assert exchange(store, full_batch(3)).size == 3


def test_memory_that_fills_during_a_commit_does_not_stop_it(redis_server):
    # A commit that outlasts the usual timeout is sent again, and would find the server full.
    client = redis.Redis.from_url(redis_server.url, socket_timeout=120)
    with closing(redis_store.RedisStore(client, "shop", write=True)) as store:
        use_everything(store)
        used = redis_server.client.info("memory")["used_memory"]
        redis_server.client.config_set("maxmemory", used + 3_000_000)
        batch = full_batch(3)
        batch.cells[Table.CARDS] |= dict.fromkeys(range(10, 100_000), b"c")
        store.commit(batch)
        with pytest.raises(redis.OutOfMemoryError):
            redis_server.client.set("more", 1)
        assert store.last_change() == 2


def test_a_full_server_and_a_replica_can_be_read(open_redis_store, redis_server, make_redis_server):
    with open_redis_store() as store:
        use_everything(store)
        expected = everything(store)
    replica = replicate(redis_server, make_redis_server())
    redis_server.client.config_set("maxmemory", 1)
    for server in redis_server, replica:
        with redis_state(server) as store:
            assert everything(store) == expected
            assert list(store.find([1, 7])) == [1]
            assert store.mail(0, ["1"], own_until=0)[0]


def test_polls_write_only_a_change_of_presence_or_a_lease_that_is_due(
    open_redis_store, redis_server, monkeypatch
):
    def writes(store, *presence):
        before = writes_so_far(redis_server)
        spent, reserved, busy, note = presence
        store.commit(Batch(mail_done=1, presence=Presence(spent, reserved, busy, BUDGET, note)))
        return writes_so_far(redis_server) - before

    monkeypatch.setattr(redis_store, "LEASE_S", 3600)
    with open_redis_store() as one, open_redis_store() as two:
        use_everything(one)
        for presence in (
            (0, 0, False, b""),
            (0, 0, True, b""),
            (0, 2, True, b""),
            (0, 2, True, b"!"),
        ):
            assert all(writes(store, *presence) for store in (one, two))
            assert not any(writes(store, *presence) for store in (one, two, one))
        assert writes(one, 1, 2, True, b"!")
        before = writes_so_far(redis_server)
        assert (two.lease([1]), two.take_turn("shop.example", 1) > 0) == ({}, True)
        assert writes_so_far(redis_server) == before

        # To the script, it is as if a quarter of the longer lease had passed.
        monkeypatch.setattr(redis_store, "LEASE_S", 4800)
        assert [writes(one, 0, 2, True, b"!") for _ in range(2)] == [1, 0]


def test_a_poll_that_arrives_late_does_not_take_a_batch_s_place(open_redis_store, monkeypatch):
    with open_redis_store() as store:
        exchange(store, found([1]))
        poll, commands, call = Batch(presence=Presence(0, 0, False, None)), [], store._link.call
        exchange(store, poll)
        with monkeypatch.context() as patch:
            patch.setattr(store._link, "call", lambda x: commands.append(x) or call(x))
            exchange(store, poll)
        store.lease([1])
        commands[0]()
        assert exchange(store, found([2])).size == 2
