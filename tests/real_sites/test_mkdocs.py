"""Three days of the real-site benchmark on MkDocs, with a new page, edits and a deletion."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "scripts/real-sites"


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("real-sites")
    command = [SCRIPT, "--sites", "mkdocs", "--days", "3", "--python", sys.executable]
    command += ["--spiders", "mkdocs_crawl", "mkdocs_sitemap"]
    command += ["--json", folder / "figures.json", "--keep", folder / "kept"]
    subprocess.run(command, check=True)
    return json.loads((folder / "figures.json").read_text())["runs"]


def test_stock_sees_a_page_come_and_a_page_go(runs):
    for spider in ("mkdocs_crawl", "mkdocs_sitemap"):
        assert [run["rows"] for run in runs if run["spider"] == spider] == [101, 102, 101]


def test_no_run_logs_an_error(runs):
    assert [run for run in runs if run["logged_errors"]] == []


def test_no_row_is_missing(runs):
    assert [run for run in runs if run["missing"]] == []


def test_only_the_deleted_page_may_linger(runs):
    assert [run for run in runs if run["extra"] > (1 if run["day"] == 2 else 0)] == []


def test_only_edited_pages_may_be_wrong(runs):
    assert [run for run in runs if run["wrong"] > 2 * run["day"]] == []


def test_no_run_costs_much_more_than_stock(runs):
    costly = [run for run in runs if run["requests"] - run["trials"] > 1.05 * run["stock_requests"]]
    assert costly == []
