"""The tutorial runs as it is written, and prints what it and the README say."""

import os
import re
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing, suppress
from pathlib import Path

import pytest

from tests.harness.manual import README, TUTORIAL, blocks
from tests.harness.redis_server import free_port

# No part of the reader's project: these keep a test's crawls from opening ports.
QUIET = "TELNETCONSOLE_ENABLED = REMOTE_CONTROL_ENABLED = False\n"
AWAIT_SHOP = """
until python -c 'import socket; socket.create_connection(("127.0.0.1", 8000))' 2>/dev/null
do sleep 0.1; done
"""
END_OF_STEP = "=== end of step ==="


def script_and_outputs(page, folder):
    """Return a shell script of the page's steps, and the text that each should print."""
    script, outputs = [], []
    for block in blocks(page):
        title, _, body = block.text.partition("\n")
        path, draft = title.removeprefix("# "), folder / f"line-{block.line}"
        if block.language == "sh":
            script += [block.text, AWAIT_SHOP * block.text.endswith("&\n")]
        elif block.language == "text":
            script.append(f"echo {END_OF_STEP}")
            outputs.append(block.text)
        elif block.language == "python":
            script.append(f"cat >> {path} <<'EOF'\n{body}{QUIET * ('settings' in path)}EOF")
        else:
            assert block.language == "diff"
            old, new = (
                "".join(x[1:] for x in body.splitlines(True) if x[0] == sign) for sign in "-+"
            )
            draft.write_text(
                f"from pathlib import Path\nfile = Path({path!r})\n"
                f"file.write_text(file.read_text().replace({old!r}, {new!r}))"
            )
            script.append(f"python {draft}")
    return "\n".join(script), outputs


def without_chance(text):
    """Times differ between runs, and so does the sample. One that hits a change draws more."""
    text = re.sub(r"\d{4}-\S+\+00:00", "TIME", text)
    return re.sub(r"\b1?\d requests( against about \d+ for a stock run) \(\d+%\)", r"FEW\1", text)


@pytest.mark.crawl
@pytest.mark.core
def test_the_tutorial_runs_and_prints_what_it_says(tmp_path):
    port = str(free_port())
    script, outputs = script_and_outputs(TUTORIAL, tmp_path)
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "TLDEXTRACT_PUBLIC_SUFFIX_LIST_URLS": "",
        "no_proxy": "*",
    }
    log = tmp_path / "log"
    with log.open("w") as file:
        shell = subprocess.Popen(
            ["bash", "-ec", script.replace("8000", port)],
            cwd=tmp_path,
            env=environment,
            stdout=file,
            stderr=file,
            start_new_session=True,
        )
    try:
        assert shell.wait(240) == 0, log.read_text()
    finally:
        with suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)  # the shop

    printed = log.read_text().split(END_OF_STEP)[:-1]
    for shown, actual in zip(outputs, printed, strict=True):
        for line in without_chance(shown.replace("8000", port)).splitlines():
            assert line in without_chance(actual)
    with closing(sqlite3.connect(tmp_path / "prices/shop.db")) as database:
        rows = {name: rest for name, *rest in database.execute("SELECT name, price, url FROM shop")}
    assert len(rows) == 40
    assert "Teapot 12" not in rows
    assert rows["Teapot 7"] == ["9.00", f"http://127.0.0.1:{port}/7.html"]


def test_the_readme_shows_parts_of_the_tutorial():
    tutorial = TUTORIAL.read_text()
    shown = [block for block in blocks(README) if block.language in ("python", "text")]
    assert shown
    for block in shown:
        for part in block.text.splitlines() if block.language == "text" else [block.text]:
            assert part in tutorial
