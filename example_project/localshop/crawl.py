"""The example spider as a process of its own, in continuous mode."""

import json
import re
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Self

from localshop.server import Shop

_PROJECT = Path(__file__).resolve().parents[1]
REPORT = _PROJECT / ".scrapy" / "demo-report.html"
# How long Scrapy may take to start, and to stop.
PATIENCE_S = 60


class CrawlError(Exception):
    """A crawl did not do what was expected of it."""


class Crawl:
    """Crawls ``shop`` inside ``with``. Its state, feed and log are kept in ``directory``."""

    def __init__(
        self, shop: Shop, directory: Path, requests_per_s: int, settings: Mapping[str, object]
    ) -> None:
        self.shop = shop
        self.feed = directory / "products.jsonl"
        self._log = directory / "crawl.log"
        settings = {
            "FEDFRESH_DIR": directory,
            "FEDFRESH_MODE": "continuous",
            "FEDFRESH_BUDGET": f"{requests_per_s}/second",
            "FEDFRESH_MIN_INTERVAL": 0,
            "HTTPPROXY_ENABLED": False,
            **settings,
        }
        self._arguments = ["shop", "-a", f"url={shop.url}"]
        self._arguments += [f"--set={name}={value}" for name, value in settings.items()]
        directory.mkdir(exist_ok=True)
        with self._log.open("wb") as output:
            self._process = subprocess.Popen(
                self._command("crawl", "-o", str(self.feed)),
                cwd=_PROJECT,
                stdout=output,
                stderr=output,
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        self._process.terminate()
        try:
            self._process.wait(PATIENCE_S)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
        if self._process.returncode and not error_type:
            raise self._error(f"ended with exit status {self._process.returncode}")

    @property
    def log(self) -> str:
        return self._log.read_text(errors="replace")

    def wait_until(self, condition: Callable[[], object], within_s: float = PATIENCE_S) -> None:
        deadline_s = time.monotonic() + within_s
        while not condition():
            if (status := self._process.poll()) is not None:
                raise self._error(
                    f"stopped after {self.shop.now_s():.0f} s with exit status {status}"
                )
            if time.monotonic() > deadline_s:
                raise self._error(f"did not get as far as expected in {within_s:g} s")
            time.sleep(0.1)

    def stat(self, name: str) -> int:
        """Return a count from the stats that Scrapy logs at the end."""
        found = re.search(rf"'{name}': (\d+)", self.log)
        return int(found[1]) if found else 0

    def events(self) -> list[Any]:
        command = self._command("fedfresh", "changes", "--items")
        return list(map(json.loads, subprocess.check_output(command, cwd=_PROJECT).splitlines()))

    def report(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        command = self._command("fedfresh", "report", "-o", str(path.absolute()))
        result = subprocess.run(command, cwd=_PROJECT, capture_output=True, text=True, check=False)
        if result.returncode:
            raise CrawlError(result.stderr.strip())

    def _command(self, *words: str) -> list[str]:
        return [sys.executable, "-m", "scrapy", *words, *self._arguments]

    def _error(self, complaint: str) -> CrawlError:
        ending = "\n".join(self.log.splitlines()[-60:])
        return CrawlError(f"{ending}\nThe crawl, whose log ends above, {complaint}.")
