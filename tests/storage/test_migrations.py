"""Older states are read as they are, and converted whole or not at all."""

import gzip
import multiprocessing
import os
import signal
import sqlite3
import time
import zlib
from contextlib import closing
from itertools import count

import msgpack
import numpy as np
import pytest
import redis
from msgspec.structs import replace
from scrapy.settings import Settings
from xxhash import xxh32_hexdigest

from scrapy_fedfresh.coordinator.stores import open_store
from scrapy_fedfresh.errors import FedfreshError, StateError, StateInUseError
from scrapy_fedfresh.frontier.outcomes import OBSERVATION
from scrapy_fedfresh.graph.pages import PAGE, Flag
from scrapy_fedfresh.graph.reasons import Reason
from scrapy_fedfresh.settings import Config
from scrapy_fedfresh.storage import migrations, schema
from scrapy_fedfresh.storage.base import Batch
from scrapy_fedfresh.storage.dump import Archive, dump
from scrapy_fedfresh.storage.migrations import LAYOUT, Step
from scrapy_fedfresh.storage.redis import store as redis_store
from scrapy_fedfresh.storage.redis.migration import ROWS_PER_COPY, Migration
from scrapy_fedfresh.storage.schema import dtype_of
from scrapy_fedfresh.storage.sqlite import SqliteStore
from tests.harness.workers import shared as on_redis
from tests.releases.frozen import Frozen, redis_contents
from tests.storage.test_dump import everything

# The children use nothing that the other threads of the test process hold.
pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning")
FORK = multiprocessing.get_context("fork")
# Another order, a column fewer and one more, and likewise for the features.
OTHER = replace(
    LAYOUT,
    page=["spare:f8", *(column for column in LAYOUT.page[::-1] if column != "hub:i1")],
    observation=["spare:u2", *LAYOUT.observation[::-1]],
    features=[*LAYOUT.features[:0:-1], "spare"],
    head_bytes=40,
    rows_per_key=500,
    tails_per_key=None,
)


class Local:
    def __init__(self, folder):
        self.folder = folder
        self.path = folder / "shop.sqlite3"

    def restore_release(self):
        frozen = Frozen("v1/shop-sqlite")
        self.path = frozen.restore_files(self.folder) / f"{frozen.state}.sqlite3"

    def open(self, *, write):
        return closing(SqliteStore(self.path, write=write))

    def raw(self):
        with closing(sqlite3.connect(self.path)) as db:
            return db.execute("PRAGMA user_version").fetchone()[0], list(db.iterdump())

    def lay_out(self, pages, observations):
        with closing(sqlite3.connect(self.path)) as db, db:
            rows = [(int(page["key"]), page.tobytes()) for page in pages]
            db.executemany("REPLACE INTO pages VALUES (?, ?)", rows)
            rows = [(3 * n + 3, part.tobytes()) for n, part in enumerate(observations)]
            db.executemany("REPLACE INTO observations VALUES (?, ?)", rows)
            db.execute("UPDATE layout SET value = ?", [OTHER.pack()])

    def before_each_write(self, hook):
        connect = sqlite3.connect

        def traced(*args, **options):
            db = connect(*args, **options)
            db.set_trace_callback(lambda statement: "SELECT" in statement[:9] or hook())
            return db

        sqlite3.connect = traced


class Shared:
    def __init__(self, server):
        self.server, self.client, self.state = server, server.client, "shop"

    def restore_release(self):
        frozen = Frozen("v1/shop-redis")
        frozen.restore_redis(self.client)
        self.state = frozen.state
        # Each is converted by a write of its own, and tests interrupt every write in turn.
        self.client.xtrim(self.key("observations"), 3, approximate=False)
        self.old_worker(expires=0)

    def old_worker(self, expires):
        self.client.delete(self.key("workers"))
        worker = {"batch": 1, "reserved": 0, "busy": True, "rejected": [], "expires": expires}
        self.client.hset(self.key("workers"), "old", msgpack.packb(worker))

    def key(self, name):
        return f"fedfresh:{{{self.state}}}:{name}"

    def open(self, *, write):
        client = redis.Redis.from_url(self.server.url)
        return closing(redis_store.RedisStore(client, self.state, write=write))

    def raw(self):
        return int(self.client.hget(self.key("meta"), "format")), redis_contents(self.client)

    def lay_out(self, pages, observations):
        self.client.delete(*self.client.keys(self.key("[rt][oa]*s:*")), self.key("observations"))
        rows = pages.view(np.uint8).reshape(len(pages), -1)
        for n, part in enumerate(np.split(rows, range(500, len(rows), 500))):
            self.client.set(self.key(f"rows:{n}"), part[:, :40].tobytes())
            self.client.set(self.key(f"tails:{n}"), part[:, 40:].tobytes())
        for n, part in enumerate(observations):
            entry = {"": zlib.compress(part.tobytes())}
            self.client.xadd(self.key("observations"), entry, f"{3 * n + 1}-0")
        self.client.hset(self.key("meta"), "layout", OTHER.pack())

    def before_each_write(self, hook):
        run = Migration._step
        Migration._step = lambda *args, **call: (hook(), run(*args, **call))[1]


@pytest.fixture
def shared(redis_server):
    return Shared(redis_server)


@pytest.fixture(params=["sqlite", "redis"])
def place(request, tmp_path):
    return Local(tmp_path) if request.param == "sqlite" else request.getfixturevalue("shared")


def made_up():
    """Return pages and observations as they are to be read, and as OTHER has them."""
    rng = np.random.default_rng(0)
    pages, found = np.zeros(ROWS_PER_COPY + 50, PAGE), np.zeros(6, OBSERVATION)
    for name in set(PAGE.names) - {"hub", "flags"}:
        pages[name] = rng.integers(1, 100, len(pages))
    pages["key"], found["at"] = np.arange(len(pages)), np.arange(6)
    found["example"]["features"][:, 1:] = rng.normal(size=(6, len(LAYOUT.features) - 1))
    old_pages, old_found = (
        np.ones(len(pages), dtype_of(OTHER.page)),
        np.ones(6, dtype_of(OTHER.observation)),
    )
    for old, new in (old_pages, pages), (old_found, found.view(dtype_of(LAYOUT.observation))):
        for name in set(old.dtype.names) & set(new.dtype.names):
            old[name] = new[name]
    old_found["example.features"][:, :-1] = found["example"]["features"][:, :0:-1]
    return pages, found, old_pages, old_found


def write_other_layout(place):
    """Return what is to be read from the state."""
    pages, found, old_pages, old_found = made_up()
    requests = {key: (f"http://shop.example/{key}", b"request") for key in range(len(pages))}
    with place.open(write=True) as store:
        store.commit(Batch(pages=pages, requests=requests, observations=found[:3]))
        store.commit(Batch(observations=found[3:]))
        expected = everything(store)
    place.lay_out(old_pages, np.split(old_found, 2))
    return expected


def write_release(place):
    place.restore_release()
    return read(place)


def read(place, *, write=False):
    with place.open(write=write) as store:
        return everything(store)


def test_a_change_of_layout_comes_with_a_step():
    """If this fails, add a step to migrations.STEPS, and then put the new digest here."""
    assert (LAYOUT.version, xxh32_hexdigest(LAYOUT.pack())) == (5, "5a1a2b75")


def test_every_document_of_the_release_is_declared_and_reads(place):
    place.restore_release()
    declared = {x.name: x for x in vars(schema).values() if isinstance(x, schema.Document)}
    with place.open(write=False) as store:
        assert all(declared[name].read(store) is not None for name in store.documents())
        assert schema.MODEL.read(store).widths == (21, 24, 12, 2)
        assert schema.host_records(store.hosts())


@pytest.mark.parametrize("write_old", [write_release, write_other_layout])
def test_a_reader_changes_nothing_and_reads_on_after_a_writer_has_migrated(place, write_old):
    expected = write_old(place)
    before = place.raw()
    with place.open(write=False) as reader:
        key = next(iter(expected[0]))
        assert everything(reader) == expected
        assert reader.find([key])[key][0].tobytes() == expected[0][key]
        assert reader.observation_count() == len(expected[3]) // OBSERVATION.itemsize
        assert place.raw() == before

        assert read(place, write=True) == expected
        assert reader.find([key])[key][0].tobytes() == expected[0][key]
        assert everything(reader) == expected
    version, contents = place.raw()
    assert version == LAYOUT.version
    assert "copy:" not in str(contents)
    assert "spare" not in str(contents)


def migrate_or_die(place, writes):
    numbers = count()
    place.before_each_write(
        lambda: next(numbers) == writes and os.kill(os.getpid(), signal.SIGKILL)
    )
    with place.open(write=True):
        pass


@pytest.mark.parametrize("write_old", [write_release, write_other_layout])
def test_a_migration_that_is_killed_at_any_point_loses_nothing(place, write_old):
    expected = write_old(place)
    for writes in count():
        process = FORK.Process(target=migrate_or_die, args=(place, writes))
        process.start()
        process.join()
        assert read(place) == expected
        if process.exitcode != -signal.SIGKILL:
            break
    assert (process.exitcode, place.raw()[0]) == (0, LAYOUT.version)
    assert writes >= 2
    assert read(place, write=True) == expected


@pytest.mark.parametrize("write_old", [write_release, write_other_layout])
def test_a_worker_may_be_overtaken_at_any_point_of_its_migration(shared, write_old, monkeypatch):
    run = Migration._step
    for overtaken_at in count():
        shared.client.flushall()
        expected, numbers = write_old(shared), count()

        def overtaken(*args, numbers=numbers, at=overtaken_at, **call):
            if next(numbers) == at:
                with shared.open(write=True) as other:
                    other.commit(Batch(documents={"model": "the other's"}))
            return run(*args, **call)

        with monkeypatch.context() as patch:
            patch.setattr(Migration, "_step", overtaken)
            *rest, documents = read(shared, write=True)
        assert rest == list(expected[:-1])
        if next(numbers) <= overtaken_at:
            break
        assert documents["model"] == "the other's"
    assert overtaken_at >= 2


def test_workers_that_start_at_once_all_join_one_converted_state(shared):
    expected, barrier = write_other_layout(shared), FORK.Barrier(3)

    def work():
        barrier.wait()
        assert read(shared, write=True) == expected

    workers = [FORK.Process(target=work) for _ in range(3)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert [worker.exitcode for worker in workers] == [0, 0, 0]


def test_nothing_is_converted_under_an_older_worker(shared, monkeypatch):
    expected = write_release(shared)
    shared.old_worker(expires=time.time() + 3600)
    before = shared.raw()
    monkeypatch.setattr(redis_store, "LEASE_S", 0)
    with pytest.raises(StateInUseError, match="older release"):
        shared.open(write=True)
    assert (read(shared), shared.raw()) == (expected, before)


def test_a_silent_worker_is_waited_for_and_then_shut_out(shared):
    expected, epoch = write_release(shared), shared.client.hget(shared.key("meta"), "epoch")
    shared.old_worker(expires=time.time() + 0.6)
    assert read(shared, write=True) == expected
    # Every write of the release's is refused unless the epoch is the one that it started with.
    assert shared.client.hget(shared.key("meta"), "epoch") != epoch


def test_a_worker_stops_when_a_newer_release_has_taken_over(shared):
    with shared.open(write=True) as store:
        shared.client.hset(shared.key("meta"), "format", 99)
        with pytest.raises(StateError, match="newer release"):
            store.commit(Batch(documents={"feeds": []}))


def test_a_further_step_follows_the_first(place, monkeypatch):
    def mark_deep_pages(stored, pages):
        pages["flags"][stored["depth"] > 0] |= Flag.MIRROR

    pages, *_, documents = write_release(place)
    step = Step(
        ["extra (key)"],
        pages=mark_deep_pages,
        documents={"model": lambda x: x | {"more": x["widths"]}},
    )
    monkeypatch.setattr(migrations, "STEPS", [*migrations.STEPS, step])
    for module in "migrations", "sqlite", "redis.store", "redis.migration":
        layout = replace(LAYOUT, version=LAYOUT.version + 1)
        monkeypatch.setattr(f"scrapy_fedfresh.storage.{module}.LAYOUT", layout)
    expected = np.frombuffer(bytearray(b"".join(pages.values())), PAGE)
    mark_deep_pages(expected, expected)
    assert expected.tobytes() != b"".join(pages.values())
    for write in False, True, False:
        pages, *_, converted = read(place, write=write)
        assert b"".join(pages.values()) == expected.tobytes()
        assert converted["model"] == documents["model"] | {"more": [21, 24, 12, 2]}
    assert place.raw()[0] == LAYOUT.version + 1


def test_format_5_turns_the_two_flags_of_a_due_page_into_reasons():
    columns = [x for x in LAYOUT.page if x.partition(":")[0] not in ("reasons", "passed_at")]
    stored = np.zeros(4, dtype_of(columns))
    stored["flags"] = Flag.FETCHED | np.array([0, 4, 64, 4 | 64])
    pages = migrations.Conversion(replace(LAYOUT, version=4, page=columns)).pages(stored.tobytes())
    owed, hinted = Reason.UNDELIVERED, Reason.HINT
    assert pages["reasons"].tolist() == [0, owed, hinted, owed | hinted]
    assert pages[["flags", "passed_at"]].tolist() == [(Flag.FETCHED, 0)] * 4


def test_format_5_drops_the_snapshots_of_a_file(tmp_path):
    frozen, local = Frozen("v4/snapshot-sqlite"), Local(tmp_path)
    local.path = frozen.restore_files(tmp_path) / f"{frozen.state}.sqlite3"
    assert 'INSERT INTO "snapshots"' in str(local.raw())
    read(local, write=True)
    assert "snapshots" not in str(local.raw())


@pytest.mark.parametrize("name", ["snapshot-redis", "market-shards"])
def test_format_5_drops_the_snapshots_of_every_shard(redis_server, name):
    frozen, client = Frozen(f"v4/{name}"), redis_server.client
    frozen.restore_redis(client)
    shards = [key.removesuffix(b"meta") for key in client.keys("fedfresh:*:meta")]
    assert (len(shards) > 1) == (name == "market-shards")
    for prefix in shards:
        client.hset(prefix + b"snapshots", "page", "items")
    settings = Settings(on_redis(redis_server, len(shards)))
    config = Config.from_settings(settings)
    with closing(open_store(config, settings, frozen.state, write=True, create=False)) as store:
        assert sum(map(len, store.pages()))
    assert client.keys("*snapshots") == []


def write_dump(path, layout, *records):
    records = [["layout", layout], *records, ["end"]]
    body = gzip.compress(b"".join(map(msgpack.packb, records)))
    path.write_bytes(b"scrapy-fedfresh dump %d\n" % LAYOUT.version + body)
    return path


def test_a_dump_with_another_layout_loads(place, tmp_path):
    pages, found, old_pages, old_found = made_up()
    details = (["detail", key, "http://shop.example/", b"", None] for key in range(len(pages)))
    rows, observations = ["rows", old_pages.tobytes()], ["observations", old_found.tobytes()]
    path = write_dump(tmp_path / "dump", OTHER.pack(), *details, rows, observations)
    with place.open(write=True) as store:
        Archive(path).load(store)
        assert np.concatenate(list(store.pages())).tobytes() == pages.tobytes()
        assert store.observations(9).tobytes() == found.tobytes()


def test_a_dump_of_an_older_state_has_the_present_format(place, tmp_path):
    expected = write_release(place)
    with place.open(write=False) as store:
        dump(store, tmp_path / "dump")
    assert (tmp_path / "dump").read_bytes().startswith(b"scrapy-fedfresh dump %d" % LAYOUT.version)
    with Local(tmp_path).open(write=True) as store:
        Archive(tmp_path / "dump").load(store)
        assert everything(store) == expected


@pytest.mark.parametrize(
    "layout",
    [
        b"",
        b"{",
        5,
        *(replace(LAYOUT, page=x).pack() for x in (["key:O"], ["key:i8"] * 2, ["a:f1"])),
    ],
)
def test_a_malformed_layout_is_refused(tmp_path, layout):
    with pytest.raises(FedfreshError, match="damaged"):
        Archive(write_dump(tmp_path / "dump", layout))
