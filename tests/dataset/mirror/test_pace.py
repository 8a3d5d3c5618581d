"""When a mirror is asked to deliver, and how long the end of a crawl waits for it."""

from contextlib import closing
from itertools import count

import pytest
import sqlalchemy as sa

from scrapy_fedfresh.dataset import follower
from scrapy_fedfresh.dataset.follower import POLL_S, SILENCE_S, Follower
from scrapy_fedfresh.dataset.mirror.database import Database
from scrapy_fedfresh.storage.sqlite import SqliteStore
from tests.dataset.feeding import Dataset
from tests.dataset.mirror.syncing import mirror, sync
from tests.harness.targets import execute

DATABASE_CLOCK = "scrapy_fedfresh.dataset.mirror.database.monotonic"


@pytest.mark.parametrize("share", [0.4, 1.1])
def test_only_silence_counts(make_dataset, database, tmp_path, monkeypatch, share):
    """Each statement, and each chunk of a scan of the dataset, takes a share of the patience."""
    now, verdicts, path = [0.0], [], tmp_path / "state.sqlite3"
    sync(make_dataset(), database, {f"old{n}" * 200: {"n": n} for n in range(3)})
    monkeypatch.setattr(follower, "monotonic", lambda: now[0])
    monkeypatch.setattr(DATABASE_CLOCK, lambda: now[0])
    monkeypatch.setattr(follower, "TURN_S", 1e6)
    monkeypatch.setattr("scrapy_fedfresh.storage.sqlite.CELLS_PER_READ", 1)

    def take_time(*_):
        now[0] += share * SILENCE_S
        verdicts.append(each.is_worth_waiting_for)

    class SlowStore(SqliteStore):
        def scan(self, table):
            for cells in super().scan(table):
                take_time()
                yield cells

    with closing(SqliteStore(path, write=True)) as store:
        dataset = Dataset(store)
        dataset.write({key: {"n": 1} for key in "abcde"})
        each = Follower(mirror(database), lambda: SlowStore(path, write=False), dataset.commit)
        each.drain()
        sa.event.listen(sa.Engine, "before_cursor_execute", take_time)
        try:
            each.thread.start()
            each.thread.join()
        finally:
            sa.event.remove(sa.Engine, "before_cursor_execute", take_time)
    assert set(verdicts) == {share < 1}
    assert execute(database, "SELECT count(*) FROM shop") == [(5,)]


def test_sqlite_is_at_work_during_a_long_statement(monkeypatch, tmp_path):
    signs = count()
    monkeypatch.setattr(DATABASE_CLOCK, signs.__next__)
    query = "WITH x(n) AS (VALUES (1) UNION ALL SELECT n + 1 FROM x LIMIT 5e5) SELECT max(n) FROM x"
    database = Database("sqlite:///shop.db", tmp_path)
    with closing(database), database.transaction("shop") as dialect:
        before = database.active_at
        dialect.connection.exec_driver_sql(query)
        assert database.active_at > before + 2


def test_a_stream_of_events_goes_in_fewer_deliveries(dataset, tmp_path, monkeypatch):
    monkeypatch.setattr(follower, "TURN_S", 1e6)
    with closing(mirror(f"sqlite:///{tmp_path}/shop.db")) as target:
        each, polls = Follower(target, lambda: dataset.store, dataset.commit), []
        for keys in ("a", "b", "c", "d", "", "e"):
            dataset.write({key: {"n": 1} for key in keys})
            polls.append(each._step() / POLL_S)
    assert polls == [2, 4, 8, 8, 1, 2]
