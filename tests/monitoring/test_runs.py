"""Why a run saved little, and what ``status`` says of runs."""

from contextlib import closing

import pytest

from scrapy_fedfresh.commands.status import read_status
from scrapy_fedfresh.commands.status.screen import COLUMNS, LINES, print_screen
from scrapy_fedfresh.commands.status.table import print_status
from scrapy_fedfresh.frontier.policy import Policy
from scrapy_fedfresh.monitoring.runs import MOST_RUNS, cause, read_runs, with_part
from scrapy_fedfresh.storage.base import Batch
from scrapy_fedfresh.storage.schema import RUNS, FieldChanges, Run, Runs
from scrapy_fedfresh.storage.sqlite import SqliteStore
from tests.harness.simulated import DAY_S, MONDAY, Simulation, state_of

STOCK = FieldChanges(("stock",), announced=False, pages=10)
PRICE = FieldChanges(("price",), announced=False, pages=90)


@pytest.fixture
def store(tmp_path):
    with closing(SqliteStore(tmp_path / "state.sqlite3", write=True)) as store:
        yield store


def run(*changes, name="", worker="", unvisited=0, **counts):
    counts = {"requests": sum(counts.values())} | counts
    return Run(name, worker, 1, 2, unvisited=unvisited, counts=counts, changes=list(changes))


@pytest.mark.parametrize(
    ("runs", "expected"),
    [
        ([run(new=100)], "first_crawl"),
        ([run(lists=5, hints=9, unvisited=86)], None),
        ([run(lists=95, no_hints=5)], "lists"),
        ([run(lists=5, no_hints=95)], "no_hints"),
        ([run(lists=40, no_hints=25, target=35)], "target"),
        ([run(hints=90)], "hints"),
        ([run(lists=5, requests=100)], "other_requests"),
        ([run(lists=5, failed=90, requests=100)], "failed"),
        (2 * [run(STOCK, target=95)], "field"),
        (2 * [run(STOCK, STOCK._replace(announced=True, pages=30), target=95)], "target"),
        ([run(target=5), run(PRICE, target=95)], "sweep"),
    ],
)
def test_the_cause_of_a_small_saving(runs, expected):
    assert cause(runs) == expected


def test_workers_parts_add_up_and_only_the_latest_runs_are_kept(store):
    stored = Runs()
    for number in range(MOST_RUNS + 2):
        for worker, lists in (("a", 1), ("b", 2), ("a", 3)):
            stored = with_part(
                stored, run(name=str(number), worker=f"{worker}{number}", lists=lists)
            )
    store.commit(Batch(documents={RUNS.name: RUNS.encode(stored)}))
    assert [(x.name, x.count("requests")) for x in read_runs(store)] == [
        (str(number), 5) for number in range(2, MOST_RUNS + 2)
    ]
    store.commit(Batch(documents={RUNS.name: "malformed"}))
    assert read_runs(store) == []


def test_status_is_true_and_plain_and_fits_a_screen(store, capsys):
    Simulation(store, Policy(), {"https://shop.example/": []}).run(MONDAY)
    RUNS.put(documents := {}, Runs([run(name=name, lists=9) for name in "ab"]))
    store.commit(Batch(documents=documents))
    status = read_status(state_of(store), MONDAY + DAY_S)
    status["estimated_freshness"] = 0.996
    status["budget"] |= {"best_freshness": 0.9, "pace_known": True}
    status["validators"]["hosts"] = [{"host": "shop.example", "honest": True}]
    status["hints"]["hosts"] = [
        {"host": "shop.example", "believed": True, "precision": 0.9, "missed": 1.0, "checked": 9}
    ]
    print_status(status, MONDAY + DAY_S)
    detail = capsys.readouterr().out
    assert not any(words in detail for words in ("honest", "believed", "out of reach"))
    assert "0 answers of 304" in detail
    assert "not relied on: most changes come without" in detail

    status["advice"] = 9 * ["Words " * 15 + "`scrapy fedfresh approve shop` \x1b" + " words" * 9]
    print_screen(status, MONDAY + DAY_S)
    lines = (screen := capsys.readouterr().out).splitlines()
    assert len(lines) <= LINES
    assert max(map(len, lines)) <= COLUMNS
    assert "`scrapy fedfresh approve shop` \\x1b" in screen
    assert "more pieces of advice" in lines[-1]
