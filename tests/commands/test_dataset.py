"""The dataset in ``status`` and the report, and the search for a time in its log."""

import json
from contextlib import closing
from dataclasses import replace

import pytest
from parsel import Selector
from scrapy.settings import Settings

from scrapy_fedfresh.commands.changes import ItemLog
from scrapy_fedfresh.commands.report import dataset, render
from scrapy_fedfresh.commands.report.figures import figures
from scrapy_fedfresh.commands.status import read_status
from scrapy_fedfresh.commands.status.metrics import print_metrics
from scrapy_fedfresh.commands.status.table import print_status
from scrapy_fedfresh.dataset.values import pack
from scrapy_fedfresh.settings import Config
from scrapy_fedfresh.storage.base import Batch, Table
from scrapy_fedfresh.storage.items import HEAD, MIRROR, Delivery, Event, Head, encode
from scrapy_fedfresh.storage.sqlite import SqliteStore
from tests.harness.simulated import DAY_S, MONDAY, state_of

MARKUP = "<script>\x1b"
NOW = MONDAY + 30 * DAY_S


@pytest.fixture
def store(tmp_path):
    with closing(SqliteStore(tmp_path / "state.sqlite3", write=True)) as store:
        yield store


def write_month(store, **head):
    """Each day has an item added, two changes and a removal."""
    batch, value = Batch(), pack({"sku": 1})
    day = [("add", []), ("change", ["price"]), ("change", ["price", MARKUP]), ("remove", [])]
    for number, (op, fields) in enumerate(30 * day):
        event = Event(number + 1, MONDAY + number * DAY_S / 4, op, "1", "", value, value, fields, 0)
        batch.cells[Table.EVENTS][event.cursor] = encode(event)
    HEAD.put(batch.documents, Head({"": ("sku",)}, last=120, items=9, **head))
    store.commit(batch)


def with_settings(store, **values):
    settings = Settings({f"FEDFRESH_{name}": value for name, value in values.items()})
    return replace(state_of(store), config=Config.from_settings(settings))


def test_without_a_key_nothing_is_said_of_items(store, capsys):
    def says_nothing():
        status, found = read_status(state_of(store), NOW), figures(state_of(store), NOW)
        print_status(status, NOW)
        print_metrics(status)
        assert (status["dataset"], found["dataset"], status["advice"]) == (None, None, [])
        assert "dataset" not in (capsys.readouterr().out + render(found)).lower()

    says_nothing()
    write_month(store, stale=True)  # the key has been given up
    says_nothing()


def test_status_says_what_the_dataset_and_its_targets_lack(store, capsys):
    write_month(store, unfilled=2, doubts=3, keyless=4, conflicts=5)
    store.commit(Batch(documents={MIRROR.name: MIRROR.encode(Delivery("", 116, MARKUP))}))
    status = read_status(with_settings(store, ITEM_KEY="sku", MIRROR="sqlite://"), NOW)
    counts = ("items", "unfilled_pages", "removals_waiting", "without_key", "conflicts", "webhook")
    assert [status["dataset"][name] for name in counts] == [9, 2, 3, 4, 5, None]
    mirror = {"cursor": 116, "events_behind": 4, "behind_s": DAY_S, "problem": MARKUP}
    mirror |= {"refused": False, "set_aside": 0, "set_aside_examples": []}
    assert status["dataset"]["mirror"] == mirror
    causes = ["items of 2 pages", "missing from 4 items", "in 5 cases", "mirror is failing"]
    assert all(x in text for x, text in zip(causes, status["advice"], strict=True))

    print_status(status, NOW)
    print_metrics(status)
    text = capsys.readouterr().out
    assert "4 events behind, for 1.0d, and failing" in text
    assert 'fedfresh_delivery_lag_events{state="shop",target="mirror"} 4.0' in text
    assert "\x1b" not in text

    rekeyed = read_status(with_settings(store, ITEM_KEY="id"), NOW)
    assert "removes every item" in rekeyed["advice"][0]
    assert rekeyed["dataset"]["mirror"] is None


def test_the_report_counts_the_newest_events(store, monkeypatch):
    state = with_settings(store, ITEM_KEY="sku")
    assert "Items added" not in render(figures(state, NOW))
    write_month(store)
    found = json.loads(json.dumps(figures(state_of(store), NOW)))
    day = {"added": 1, "changed": 2, "removed": 1}
    assert found["dataset"]["steps"] == [{"at": MONDAY + n * DAY_S} | day for n in range(30)]
    page = Selector(render(found))
    assert len(page.css("rect.bar")) == 90
    assert page.css("td::text").getall() == [
        "price",
        "60",
        "100.0%",
        r"<script>\x1b",
        "30",
        "50.0%",
    ]

    monkeypatch.setattr(dataset, "MOST_EVENTS", 8)
    newest = dataset.item_changes(state_of(store))
    assert (newest["changed"], newest["complete"]) == (4, False)


def test_a_time_is_found_without_reading_the_log(store, monkeypatch):
    write_month(store)
    cells, read = store.cells, []
    monkeypatch.setattr(store, "cells", lambda table, x: read.extend(x) or cells(table, x))
    log = ItemLog(state_of(store))
    assert log.start(MONDAY + 20 * DAY_S) == 80
    assert len(read) <= 7
    assert (log.start(0), log.start(NOW)) == (0, 120)
