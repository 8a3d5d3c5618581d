import json
import subprocess
import sys

import pytest

from tests.lab import sites

WINDOW = ("--start", "2024-01-01", "--end", "2024-01-05")


@pytest.fixture
def replay(tmp_path):
    (tmp_path / "traces").mkdir()
    for seed, name in enumerate(["[b]a-site-with-quite-a-long-name.example", "shop"]):
        sites.write(tmp_path / "traces" / f"{name}.csv", sites.lives(seed))

    def run(*arguments):
        command = [sys.executable, "-m", "scrapy", "fedfresh", "replay", *arguments]
        return subprocess.run(
            command, cwd=tmp_path, capture_output=True, text=True, timeout=120, check=False
        )

    return run


def test_a_directory_is_replayed_without_a_project_and_logged(replay, tmp_path):
    done = replay("traces", *WINDOW, "--jobs", "2", "--fetch-log", "logs", "--json")
    assert (done.returncode, done.stderr) == (0, "")
    report = json.loads(done.stdout)
    assert (report["policy"], report["interval_s"], len(report["sites"])) == ("federated", 86400, 2)
    for name, site in report["sites"].items():
        header, *rows = (tmp_path / "logs" / f"{name}.csv").read_text().splitlines()
        assert header == "url,time"
        assert len(rows) == site["fetches"] > 0
        assert 0 < site["estimated_freshness"] < 1


def test_a_piped_table_is_not_cut_short(replay):
    done = replay("traces", "--policy", "nutch", "--jobs", "1")
    assert "[b]a-site-with-quite-a-long-name.example" in done.stdout
    assert "All sites" in done.stdout
    assert "\x1b" not in done.stdout + done.stderr


def test_a_target_lifts_the_budget_and_settings_reach_the_policy(replay):
    options = ("traces/shop.csv", *WINDOW, "--target", "95%", "--without", "rhythm", "--json")
    free = json.loads(replay(*options).stdout)
    held = json.loads(replay(*options, "-s", "FEDFRESH_MIN_INTERVAL=2d").stdout)
    assert (free["interval_s"], free["target"], free["parts"]["rhythm"]) == (None, 0.95, False)
    assert held["overall"]["fetches"] < 20 < free["overall"]["fetches"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["missing.csv"], "missing.csv: cannot be read"),
        (["traces", "--start", "01/02/2024"], "year must come first"),
        (["traces", "--without", "rythm"], "'rythm' is not one of"),
        (["traces", "--policy", "nutch", "--target", "0.9"], "takes no --target"),
        (["traces", "--dates", "--hints", "honest"], "cannot be simulated together"),
        (["traces", "--overlap", "0.5"], "need --nodes"),
        (["traces", "-s", "FEDFRESH_BUDGET=5/day"], "Use --interval"),
        (["traces", "--fetch-log", "traces"], "would overwrite the trace"),
    ],
)
def test_a_mistake_is_named_without_a_traceback(replay, arguments, cause):
    done = replay(*arguments)
    assert done.returncode
    assert cause in done.stderr
    assert "Traceback" not in done.stderr
