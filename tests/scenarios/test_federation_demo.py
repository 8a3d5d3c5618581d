import re
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.crawl

PROJECT = Path(__file__).parents[2] / "example_project"


def test_the_demo_shows_a_round_and_sets_the_members_beside_a_lone_spider():
    """The size of the gain depends on the machine's speed, so the lab's tests hold that."""
    command = [sys.executable, "-m", "localshop.federated", "--rounds", "1"]
    result = subprocess.run(
        command, cwd=PROJECT, capture_output=True, text=True, timeout=200, check=False
    )

    assert result.returncode == 0, result.stderr
    assert len(re.findall(r"Round \d+: all members hold the model \w{12}\n", result.stdout)) == 1
    members = [f"member {number}" for number in range(1, 5)]
    assert re.findall(r"(member \d|alone) +\d+ +\d+ +[\d.]+%", result.stdout) == [*members, "alone"]
    assert re.findall(r"(member \d) +about \d+ +\d+ +\d+ +\d+ kB", result.stdout) == members
