"""The benchmark's summary, its merging of files, and its store of stock's runs."""

import json
from dataclasses import asdict, fields
from pathlib import Path
from types import SimpleNamespace

import pytest

from benchmarks.real_sites import install
from benchmarks.real_sites.__main__ import merge
from benchmarks.real_sites.crawls import Crawl
from benchmarks.real_sites.front import Hit
from benchmarks.real_sites.processes import BenchmarkError
from benchmarks.real_sites.report import ESTIMATE, summarise, summary_table
from benchmarks.real_sites.runner import Result
from benchmarks.real_sites.stock import StockRuns


def result(**figures):
    usual = {"spider": "oscar_prices", "day": 3, "stock_requests": 100, "rows": 100, "stats": {}}
    return Result(**{field.name: 0 for field in fields(Result)} | usual | figures)


@pytest.mark.parametrize(("requests", "verdict"), [(48, "48%, met"), (49, "48%, missed")])
def test_a_target_is_judged_on_the_settled_days(requests, verdict):
    runs = [result(day=0, requests=100), result(requests=requests)]
    assert verdict in summary_table(summarise(runs))


def test_errors_of_the_estimate_cancel_in_its_bias_but_not_in_their_size():
    runs = [result(stats={ESTIMATE: estimate}, freshness=0.95) for estimate in (0.99, 0.93)]
    (summary,) = summarise([*runs, result(freshness=0.5)])
    assert summary.estimate_bias_points == pytest.approx(1)
    assert summary.estimate_error_points == pytest.approx(3)


def test_a_later_file_replaces_the_same_run(tmp_path):
    first, second = [result(seed=0), result(seed=1)], [result(seed=1, requests=7)]
    files = [tmp_path / "first.json", tmp_path / "second.json"]
    for file, runs in zip(files, (first, second), strict=True):
        file.write_text(json.dumps({"runs": list(map(asdict, runs))}))
    assert merge(files) == [first[0], second[0]]


def test_a_foreign_file_is_refused(tmp_path):
    (tmp_path / "other.json").write_text("[]")
    with pytest.raises(BenchmarkError, match="not a file that --json wrote"):
        merge([tmp_path / "other.json"])


def test_stock_runs_again_only_for_another_seed_day_or_code(tmp_path, monkeypatch):
    monkeypatch.setattr(install, "CACHE", tmp_path)
    crawled = []

    def get(port, seed, day, code="first"):
        url = f"http://127.0.0.1:{port}"
        run = Crawl(0, 1.0, [Hit(200, "/")], "", [{"url": url}])
        site = SimpleNamespace(name="mkdocs", url=url, sources=lambda: [code])
        runs = StockRuns(site, seed, Path("/absent/bin/python"))
        assert runs.get("mkdocs_crawl", day, lambda _: crawled.append(port) or run) == run

    get(8001, seed=0, day=0)
    get(8002, seed=1, day=0)
    get(8003, seed=0, day=1)
    get(8004, seed=0, day=1)
    get(8005, seed=1, day=1)
    get(8006, seed=1, day=1, code="second")
    assert crawled == [8001, 8003, 8005, 8006]
