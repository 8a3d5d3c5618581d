"""A temporary Scrapy project that has the add-on and one spider, ``shop``."""

import json
import os
from textwrap import dedent

from tests.harness.run import Run

SETTINGS = {
    "ADDONS": {"scrapy_fedfresh.Addon": 300},
    "SPIDER_MODULES": ["shop_spider"],
    "LOG_LEVEL": "INFO",
    "LOG_VERSIONS": [],  # which are slow to look up
    "TELNETCONSOLE_ENABLED": False,
    "REMOTE_CONTROL_ENABLED": False,
    "TWISTED_REACTOR_ENABLED": os.environ.get("TEST_REACTORLESS") != "1",
    "EXTENSIONS": {"tests.harness.probe.SignalRecorder": 0},
    # As a base setting, it leaves ITEM_PIPELINES to the tests.
    "ITEM_PIPELINES_BASE": {"tests.harness.probe.ItemRecorder": 900},
}
ALWAYS_DUE = {"FEDFRESH_MIN_INTERVAL": 0, "FEDFRESH_MAX_INTERVAL": 0}

# What a spider's source can use without importing it.
PRELUDE = """\
import scrapy
from scrapy import FormRequest, Request

from tests.harness.probe import record
from tests.harness.shop import offer, product

SITE = {url!r}


class Base(scrapy.Spider):
    start_urls = [SITE + "/"]

    def __init_subclass__(cls):
        cls.name = "shop"

"""


def only_due(pattern):
    """Return the default settings, but with the pages that match *pattern* due on every run."""
    return {"FEDFRESH_RULES": [{"match": pattern, "min_interval": 0, "max_interval": 0}]}


class Project:
    """Runs ``scrapy`` commands.

    :attr:`settings` goes into ``settings.py``. At first it makes every page due on every run;
    clear it to get the add-on's defaults. Settings given to a method are passed with ``-s``.
    :attr:`days_ahead` shifts the commands' clock, but not that of a Redis server.
    """

    def __init__(self, path, site):
        self.path = path
        self.settings = dict(ALWAYS_DUE)
        self.state_dir = path / ".scrapy" / "fedfresh"
        self.site = site
        self.days_ahead = 0
        self._runs = []
        path.mkdir()
        (path / "scrapy.cfg").write_text("[settings]\ndefault = shop_settings\n")

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for run in self._runs:
            run.kill()

    def crawl(self, spider, settings=None, args=(), *, fresh=False, **expectations):
        """Crawl to the end; see :meth:`Run.wait` for the *expectations*."""
        return self.start(spider, settings, args, fresh=fresh).wait(**expectations)

    def stock(self, spider, settings=None, **expectations):
        """Crawl to the end without the add-on."""
        off = {"ADDONS": {"scrapy_fedfresh.Addon": None}}
        return self.crawl(spider, (settings or {}) | off, **expectations)

    def start(self, spider, settings=None, args=(), *, fresh=False):
        """Start a crawl in the background, with the source code *spider*."""
        self.write_spider(spider)
        return self.scrapy("crawl", "shop", *args, settings=settings, fresh=fresh)

    def command(self, verb, *args, settings=None, **expectations):
        """Run ``scrapy fedfresh VERB ARGS`` to the end."""
        return self.scrapy("fedfresh", verb, *args, settings=settings).wait(**expectations)

    def status(self, *args, settings=None):
        return json.loads(self.command("status", "shop", "--json", *args, settings=settings).stdout)

    def scrapy(self, *args, settings=None, fresh=False):
        """Start any command. A *fresh* one gets a new interpreter, with its own hash seed."""
        lines = [f"{name} = {value!r}\n" for name, value in (SETTINGS | self.settings).items()]
        self._write("shop_settings.py", "".join(lines))
        arguments = list(args)
        for name, value in (settings or {}).items():
            text = json.dumps(value) if isinstance(value, list | dict) else value
            arguments += ["-s", f"{name}={text}"]
        run_path = self.path.with_name(f"{self.path.name}-runs") / str(len(self._runs))
        run = Run(
            arguments, self.path, run_path, self.site, fresh=fresh, days_ahead=self.days_ahead
        )
        self._runs.append(run)
        return run

    def write_spider(self, source):
        self._write("shop_spider.py", PRELUDE.format(url=self.site.url) + dedent(source))

    def feed(self, name):
        """Return the items in a JSON Lines file of the project, sorted by name."""
        lines = (self.path / name).read_text().splitlines()
        return sorted(map(json.loads, lines), key=lambda item: item["name"])

    def _write(self, name, text):
        # A run in the background may be importing the file.
        draft = self.path / f"{name}.draft"
        draft.write_text(text)
        draft.replace(self.path / name)
