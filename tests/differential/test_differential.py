"""A quick set of scenarios, run from the command line because they replace the clock."""

import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from tests.differential.scenario import NAMES, Scenario

QUICK = [43, 156, 184, 201, 270, 336, 340, 366, 401, 426, 458, 526]
#: Each has shown a fault, if it has no broken days.
MENDED = [23, 54, 133, 147, 272, 330, 393, 449]
#: Each has shown a fault on a broken day, or after one.
MENDED_BROKEN = [141, 143, 168]
REPRICED, RESTOCKED = 116, 248
#: Two workers take a snapshot while the login fails, so only one can run the home page.
LOCKED_OUT = 129


def differential(*arguments):
    command = [sys.executable, "-m", "tests.differential", *map(str, arguments)]
    root = Path(__file__).parents[2]
    return subprocess.run(command, cwd=root, capture_output=True, text=True, check=False)


def test_the_quick_set_has_every_pattern_fault_and_option_and_each_way_to_run_twice():
    scenarios = [Scenario.draw(seed) for seed in QUICK]
    patterns = {pattern for scenario in scenarios for pattern in scenario.patterns}
    faults = {name for scenario in scenarios for day in scenario.days for name in day.troubles}
    options = Counter(option for scenario in scenarios for option in scenario.options)
    assert patterns | faults | options.keys() == NAMES
    for option in ("continuous", "workers", "shards", "whole_run", "carry_over"):
        assert options[option] >= 2, option
    assert len({scenario.options & {"key", "snapshot"} for scenario in scenarios}) == 4
    assert len({(x.options & {"redis", "all_due"}, x.is_whole) for x in scenarios}) == 8
    assert sum(not x.options & {"all_due", "few_due", "keep"} for x in scenarios) >= 4


@pytest.mark.crawl
def test_the_quick_set_gives_the_items_of_stock_scrapy():
    done = differential("--seeds", ",".join(map(str, QUICK)))
    assert done.stdout == f"0 of {len(QUICK)} scenarios failed\n", done.stdout + done.stderr
    assert done.returncode == 0


@pytest.mark.crawl
@pytest.mark.parametrize(
    ("seeds", "options"),
    [(MENDED, ["--drop=broken"]), (MENDED_BROKEN, [])],
    ids=["sound", "broken"],
)
def test_the_seeds_of_mended_faults_give_the_items_of_stock_scrapy(seeds, options):
    done = differential("--seeds", ",".join(map(str, seeds)), *options)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.crawl
def test_a_page_that_is_reused_without_its_context_empties_no_field():
    done = differential("--seed", LOCKED_OUT, "--explain")
    assert "of 1 scenarios failed" in done.stdout, done.stdout + done.stderr
    assert not re.search(r"^  (LEAK|TABLE) ", done.stdout, re.MULTILINE), done.stdout


@pytest.mark.crawl
@pytest.mark.parametrize(
    ("seed", "mistake"),
    [
        (REPRICED, ["--add=all_due", "--set=FEDFRESH_IGNORE_FIELDS=price"]),
        (RESTOCKED, ["--set=FEDFRESH_MIN_INTERVAL=30d"]),
    ],
    ids=["overlooks new prices", "spares its lists"],
)
def test_a_crawl_that_misses_items_is_caught(seed, mistake):
    done = differential("--seed", seed, "--drop=all", *mistake)
    assert re.search(r"day \d: missing /product/", done.stdout), done.stdout + done.stderr
    assert done.returncode == 1
