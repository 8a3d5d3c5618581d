"""Holds the entries, as pages claim and let go of them, to a plain dict of the pages' items."""

from contextlib import closing
from random import Random

import pytest

from scrapy_fedfresh.dataset.values import unpack
from scrapy_fedfresh.storage.base import Table
from scrapy_fedfresh.storage.sqlite import SqliteStore
from tests.harness.dataset import replayed, stored_events
from tests.harness.writing import Writing


@pytest.mark.parametrize("seed", range(4))
def test_entries_follow_any_series_of_visits(tmp_path, seed):
    rng = Random(seed)
    with closing(SqliteStore(tmp_path / "state.sqlite3", write=True)) as store:
        writing, pages, history = Writing(store), {}, {}
        reader = writing.writer.reader
        for _ in range(60):
            before, cursor = writing.items(), reader.head().last
            for page in rng.choices(range(2, 6), k=rng.randint(1, 4)):
                pages[page] = {
                    key: rng.randint(1, 2) for key in rng.sample("abcdef", rng.randint(0, 3))
                }
                writing.visit(page, pages[page])
                if rng.random() < 0.5:
                    writing.commit()
            writing.commit()
            assert writing.items().keys() >= before.keys()  # only settling removes
            writing.settle()

            offered = {}
            for prices in pages.values():
                for key, price in prices.items():
                    offered.setdefault(key, set()).add(price)
            items, head = writing.items(), reader.head()
            assert items.keys() == offered.keys()
            assert all(price in offered[key] for key, price in items.items())
            conflicts = sum(len(prices) > 1 for prices in offered.values())
            assert (head.items, head.conflicts, head.doubts) == (len(items), conflicts, 0)
            assert not any(store.scan(Table.DOUBTS))
            assert sum(map(len, store.scan(Table.DIGESTS))) <= len(items)
            for event in reader.events(cursor, head.last):
                assert event.before != event.after
                assert event.op != "add" or event.key not in before
            history[head.last] = items

        events = stored_events(
            lambda: closing(SqliteStore(tmp_path / "state.sqlite3", write=False))
        )
        assert {key: item["price"] for key, item in replayed(events).items()} == items
        for cursor, items in history.items():
            entries = [entry for chunk in reader.items(cursor) for entry in chunk]
            assert {entry.key: unpack(entry.value)["price"] for entry in entries} == items
        for key in "abcdef":
            cursors = [event["cursor"] for event in events if event["key"] == key]
            assert [event.cursor for event in reader.history(key)] == cursors
