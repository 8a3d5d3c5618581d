"""A quick set of scenarios, run from the command line because they replace the clock."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.differential.scenario import NAMES, Scenario

QUICK = [35, 45, 48, 64, 76, 78, 110, 132, 139, 146, 156, 166, 174, 206]
REPRICED = 116


def differential(*arguments):
    command = [sys.executable, "-m", "tests.differential", *map(str, arguments)]
    root = Path(__file__).parents[2]
    return subprocess.run(command, cwd=root, capture_output=True, text=True, check=False)


def test_the_quick_set_has_every_pattern_fault_and_option_on_both_stores_and_in_both_modes():
    scenarios = [Scenario.draw(seed) for seed in QUICK]
    patterns = {pattern for scenario in scenarios for pattern in scenario.patterns}
    faults = {day.fault for scenario in scenarios for day in scenario.days if day.fault}
    options = {option for scenario in scenarios for option in scenario.options}
    assert patterns | faults | options == NAMES
    assert len({scenario.options & {"key", "snapshot"} for scenario in scenarios}) == 4
    assert len({(scenario.store, scenario.all_due) for scenario in scenarios}) == 4


@pytest.mark.crawl
def test_the_quick_set_gives_the_items_of_stock_scrapy():
    done = differential("--seeds", ",".join(map(str, QUICK)))
    assert done.stdout == f"0 of {len(QUICK)} scenarios failed\n", done.stdout + done.stderr
    assert done.returncode == 0


@pytest.mark.crawl
def test_a_crawl_that_overlooks_new_prices_is_caught():
    done = differential("--seed", REPRICED, "--drop=all", "--set=FEDFRESH_IGNORE_FIELDS=price")
    assert "catch-up run: missing /product/" in done.stdout, done.stdout + done.stderr
    assert done.returncode == 1
