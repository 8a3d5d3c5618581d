"""What starting and ending cost: crawls of ten pages and commands on them, as whole processes."""

import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from speed.commands import children_cpu_s
from speed.runs import PATIENCE_S, judge, medians_of, show
from speed.web import path_of, serving

PAGES = 10
SPIDER = """
import scrapy

class Shop(scrapy.Spider):
    name = "shop"
    start_urls = [{url!r}]

    def parse(self, response):
        name, price = response.css("h1::text, .price::text").getall()
        yield dict(name=name, price=price)
        yield from response.follow_all(css="a")
"""
STOCK = {"SPIDER_MODULES": ["shop"], "LOG_LEVEL": "ERROR"}
FEDFRESH = STOCK | {"ADDONS": {"scrapy_fedfresh.Addon": 300}}
DATASET = FEDFRESH | {"FEDFRESH_ITEM_KEY": ["name"]}
MIRROR = DATASET | {"FEDFRESH_MIRROR": "sqlite:///shop.db"}
CRAWL = ("crawl", "shop", "-o", "items.jsonl")


def small_crawl(options):
    """CPU for a first and a later crawl of ten pages, against stock Scrapy's."""

    def one_round(url):
        times = {}
        for name, settings in {"stock": STOCK, "fedfresh": FEDFRESH, "mirror": MIRROR}.items():
            with _project(url, settings, options.states) as cpu_s:
                times |= {f"{name}, {run}": cpu_s(*CRAWL) for run in ("first", "later")}
        return _ratios(times, (times["stock, first"] + times["stock, later"]) / 2)

    results = _medians(one_round, options.repeats)
    show(f"A crawl of {PAGES} pages", results)
    verdicts = [
        judge(most, {key: x["ratio"] for key, x in results.items() if key.startswith(name)})
        for name, most in {"fedfresh": 1.4, "mirror": 1.8}.items()
    ]
    return all(verdicts)


def small_commands(options):
    """CPU for commands on a state of ten pages, against that of `scrapy list`."""

    def one_round(url):
        verbs = {"status": [], "explain": [url], "export": ["-o", "all.jsonl"], "changes": []}
        with _project(url, DATASET, options.states) as cpu_s:
            cpu_s(*CRAWL)
            times = {"scrapy list": cpu_s("list")}
            times |= {verb: cpu_s("fedfresh", verb, "shop", *rest) for verb, rest in verbs.items()}
        return _ratios(times, times["scrapy list"])

    show(f"Commands on {PAGES} pages", _medians(one_round, options.repeats))
    return True


def _medians(one_round, repeats):
    with serving(PAGES) as address:
        rounds = [one_round(address + path_of(0)) for _ in range(1 + repeats)]
    return medians_of(rounds[1:])  # the first compiles the bytecode


def _ratios(times, base_s):
    return {name: {"CPU s": cpu_s, "ratio": cpu_s / base_s} for name, cpu_s in times.items()}


@contextmanager
def _project(url, settings, cache):
    """Give a function that runs ``scrapy`` in a new project, and returns the CPU that it took."""
    environment = {"PYTHONPYCACHEPREFIX": str(cache / "bytecode")} | dict(os.environ)
    environment |= {"PYTHONDONTWRITEBYTECODE": "", "no_proxy": "*"}
    environment["TLDEXTRACT_PUBLIC_SUFFIX_LIST_URLS"] = ""

    def cpu_s(*arguments):
        began_s = children_cpu_s()
        subprocess.run(
            [sys.executable, "-m", "scrapy", *arguments],
            cwd=directory,
            env=environment,
            stdout=subprocess.DEVNULL,
            check=True,
            timeout=PATIENCE_S,
        )
        return children_cpu_s() - began_s

    files = {
        "scrapy.cfg": "[settings]\ndefault = settings\n",
        "settings.py": "".join(f"{name} = {value!r}\n" for name, value in settings.items()),
        "shop.py": SPIDER.format(url=url),
    }
    with TemporaryDirectory() as directory:
        for name, text in files.items():
            Path(directory, name).write_text(text)
        yield cpu_s
