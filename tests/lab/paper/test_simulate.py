import json
import subprocess
import sys

import pytest

TINY = ("--nodes", "3", "--scaling", "4", "--weeks", "2", "--pages", "25", "--seeds", "1")
SCRAPY = ("-m", "scrapy")
WITHOUT_MATPLOTLIB = (
    "-c",
    "import sys; sys.modules['matplotlib'] = None; from scrapy.cmdline import execute; execute()",
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("simulate")


def simulate(folder, *arguments, python=SCRAPY):
    command = [sys.executable, *python, "fedfresh", "simulate", *TINY, *arguments]
    return subprocess.run(
        command, cwd=folder, capture_output=True, text=True, timeout=300, check=False
    )


@pytest.fixture(scope="module")
def printed(folder):
    done = simulate(folder, "--jobs", "1", "--output", "out")
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_tables_and_figures_show_the_report(folder, printed):
    report = json.loads((folder / "out/paper.json").read_text())
    parts = printed.split("Overlap: the nodes share 1 site")
    for part, results in zip(parts, (report, report["overlap"]), strict=True):
        row = next(line for line in part.splitlines() if line.startswith("federated"))
        (freshness,) = results["methods"]["federated"]["freshness"]
        assert row.split() == ["federated", f"{100 * freshness:.2f}", "89"]
        for claim in results["claims"]:
            row = next(line for line in part.splitlines() if line.startswith(claim["text"]))
            assert row.split()[-1] == claim["verdict"]
    figures = [path.read_bytes()[:4] for path in folder.glob("out/*.png")]
    assert figures == [b"\x89PNG"] * 4


def test_the_bytes_of_notices_are_counted_and_grow_with_overlap(folder, printed):
    report = json.loads((folder / "out/paper.json").read_text())
    apart, shared = (results["methods"]["federated"] for results in (report, report["overlap"]))
    assert [0] < apart["notice_bytes"] < shared["notice_bytes"] < shared["bytes"]


def test_results_are_the_same_in_two_processes_and_need_no_matplotlib(folder, printed):
    done = simulate(folder, "--jobs", "2", "--json", python=WITHOUT_MATPLOTLIB)
    assert (done.stderr, done.stdout) == ("", (folder / "out/paper.json").read_text())


def test_figures_without_matplotlib_say_how_to_install_it(folder):
    done = simulate(folder, "-o", "none", python=WITHOUT_MATPLOTLIB)
    assert (done.returncode, done.stdout) == (1, "")
    assert "pip install matplotlib" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("--nodes", "2"), "3 or more"),
        (("--sharers", "0"), "1 or more"),
        (("-o", "file/out"), "cannot be made"),
        (("-s", "FEDFRESH_BUDGET=1/day"), "takes no settings"),
    ],
)
def test_bad_options_are_refused_before_the_run(tmp_path, arguments, cause):
    (tmp_path / "file").touch()
    done = simulate(tmp_path, *arguments)
    assert (done.returncode > 0, done.stdout) == (True, "")
    assert cause in done.stderr
