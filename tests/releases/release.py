"""Runs a past release, so that a ``write.py`` can freeze the states that it leaves.

The hosts are made up and served by a loopback proxy, so that the stored URLs hold no port that a
test would have to find free.
"""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.harness.redis_server import RedisServer
from tests.harness.site import Site
from tests.releases.frozen import FOLDER, STATE_DIR, freeze, model_outputs

SHOP = "http://shop.test"
KEY = STATE_DIR / "node.key"
ALWAYS_DUE = {"FEDFRESH_MIN_INTERVAL": 0, "FEDFRESH_MAX_INTERVAL": 0}
SETTINGS = ALWAYS_DUE | {
    "ADDONS": {"scrapy_fedfresh.Addon": 300},
    "SPIDER_MODULES": "spider",
    "FEED_STORAGES": {"remote": "spider.RemoteStorage"},
    "LOG_LEVEL": "INFO",
    "COOKIES_ENABLED": False,
    "REMOTE_CONTROL_ENABLED": False,
    "RETRY_ENABLED": False,
    "TELNETCONSOLE_ENABLED": False,
}


@dataclass(frozen=True)
class Source:
    """An interpreter that has a release installed, its archives' folder, and the spider's file."""

    python: Path
    folder: str
    spider: Path = FOLDER / "v1" / "spider.py"


class Release:
    """A project in which the release runs, with the web that it sees."""

    def __init__(self, stack, source, settings, spider=("shop",), redis=None):
        self.path = Path(stack.enter_context(TemporaryDirectory()))
        self.site = stack.enter_context(Site("127.0.0.1", []))
        self.settings, self.spider, self.redis = settings, spider, redis
        self.web = {}
        self._stack, self._source = stack, source
        (self.path / "scrapy.cfg").write_text("[settings]\ndefault = settings\n")
        (self.path / "settings.py").touch()
        shutil.copy(source.spider, self.path)

    def serve(self, url, body="", **reply):
        self.web[url] = {"body": body, **reply}
        self.site.page(url, body, **reply)

    def product(self, url, price, extra="", **reply):
        self.serve(url, product(url.rpartition("/")[2], price, extra), **reply)

    def start(self, *arguments, settings=None):
        settings = self.settings | (self.redis.settings if self.redis else {}) | (settings or {})
        options = [
            f"--set={name}={json.dumps(value) if isinstance(value, list | dict) else value}"
            for name, value in settings.items()
        ]
        process = subprocess.Popen(
            [self._source.python, "-m", "scrapy", *arguments, *options],
            cwd=self.path,
            env={"PATH": os.defpath, "http_proxy": self.site.url, "ORT_DISABLE_TELEMETRY": "1"},
            stdout=subprocess.PIPE,
            stderr=self._stack.enter_context((self.path / "log").open("a")),
            text=True,
        )
        self._stack.callback(process.kill)
        return process

    def finish(self, process):
        output, _ = process.communicate(timeout=300)
        assert process.returncode == 0, self.log
        return output

    @property
    def log(self):
        return (self.path / "log").read_text()

    def crawl(self, settings=None):
        self.finish(self.start("crawl", *self.spider, settings=settings))

    def start_command(self, verb, *arguments):
        name, *options = self.spider
        return self.start("fedfresh", verb, name, *arguments, *options)

    def command(self, verb, *arguments):
        return self.finish(self.start_command(verb, *arguments))

    def printed(self, *urls):
        self.command("export-model", "-o", "model.onnx")
        return {
            "status": json.loads(self.command("status", "--json")),
            "changes": [json.loads(line) for line in self.command("changes").splitlines()],
            "explain": {url: json.loads(self.command("explain", url, "--json")) for url in urls},
            "report": json.loads(self.command("report", "--json")),
            "export-model": model_outputs(self.path / "model.onnx"),
        }

    def freeze(self, name, printed, files=("spider.py",), *, store=True):
        paths = [self.path / file for file in files]
        for path in self.path.glob(f"{STATE_DIR}/*.sqlite3") if store else ():
            with closing(sqlite3.connect(path)) as database:
                database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            paths.append(path)
        record = {
            "spider": self.spider,
            "settings": self.settings,
            "web": self.web,
            "printed": printed,
        }
        shared = store and self.settings.get("FEDFRESH_STORE") == "redis"
        freeze(
            f"{self._source.folder}/{name}",
            record,
            self.path,
            paths,
            self.redis.client if shared else None,
        )
        print(f"Wrote {name}.zip")


def page(content):
    return f"<html><body>{content}</body></html>"


def product(name, price, extra=""):
    return page(f'<h1>{name}</h1><p class="price">{price}</p>{extra}')


def links(urls):
    return "".join(f'<a href="{url}">more</a>' for url in urls)


def start_redis(stack):
    return stack.enter_context(RedisServer(Path(stack.enter_context(TemporaryDirectory()), "r")))


def wait_until(condition):
    deadline_s = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline_s
        time.sleep(0.1)


def write_archives(folder, scenarios):
    """Run the *scenarios* that the command line names after the interpreter, or else all."""
    source = Source(Path(sys.argv[1]).absolute(), folder)
    for name in sys.argv[2:] or scenarios:
        with ExitStack() as stack:
            scenarios[name](stack, source)
