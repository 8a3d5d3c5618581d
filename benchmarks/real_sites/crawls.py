"""Runs one spider in a project of its own, under stock Scrapy or with the add-on."""

import json
import re
import resource
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks.real_sites.cases import case_of
from benchmarks.real_sites.front import STOCK_AGENT, Front, Hit
from benchmarks.real_sites.install import ROOT
from benchmarks.real_sites.processes import BenchmarkError, run_logged
from benchmarks.real_sites.rivals import RIVALS
from benchmarks.real_sites.rows import Row, key_of, read_feed, read_mirror
from benchmarks.real_sites.sites import Site

SETTINGS = {
    "SPIDER_MODULES": ["benchmarks.real_sites.spiders"],
    "ROBOTSTXT_OBEY": True,
    "LOG_LEVEL": "INFO",
    # These would open ports.
    "TELNETCONSOLE_ENABLED": False,
    "REMOTE_CONTROL_ENABLED": False,
}
#: These keep the crawlers' libraries, and any proxy, out of the traffic.
OFFLINE = {"TLDEXTRACT_PUBLIC_SUFFIX_LIST_URLS": "", "ORT_DISABLE_TELEMETRY": "1", "no_proxy": "*"}
NUMERIC_STAT = re.compile(r"^[ {]'(fedfresh/[^']+)': (-?[\d.]+(?:e-?\d+)?)[,}]$", re.MULTILINE)
LOGGED_ERROR = re.compile(r"^\S+ \S+ \[\S+\] (?:ERROR|CRITICAL): ", re.MULTILINE)


@dataclass(frozen=True)
class Crawl:
    exit_status: int
    cpu_s: float
    hits: list[Hit]
    log: str
    rows: list[Row]

    @property
    def errors(self) -> int:
        return len(LOGGED_ERROR.findall(self.log))

    @property
    def stats(self) -> dict[str, float]:
        return {name: json.loads(value) for name, value in NUMERIC_STAT.findall(self.log)}


class Project:
    def __init__(self, spider: str, site: Site, front: Front, python: Path) -> None:
        self.spider, self.key = spider, site.spiders[spider]
        self.folder = site.folder / spider
        self._site, self._front, self._python = site, front, python
        self.folder.mkdir()
        (self.folder / "scrapy.cfg").write_text("[settings]\ndefault = addon_settings\n")
        addon = {
            "ADDONS": {"scrapy_fedfresh.Addon": 300},
            "FEDFRESH_ITEM_KEY": self.key.split(","),
            "FEDFRESH_MIRROR": "sqlite:///mirror.db",
        }
        if slow_fields := case_of(spider).slow_fields:
            addon["FEDFRESH_FIELD_MAX_AGE"] = slow_fields
        self._copies: dict[str, dict[str, Row]] = {name: {} for name in RIVALS}
        rivals = {name: rival.settings | {"HTTPCACHE_DIR": name} for name, rival in RIVALS.items()}
        for name, own in {"stock": {}, "addon": addon, **rivals}.items():
            lines = (f"{setting} = {value!r}\n" for setting, value in (SETTINGS | own).items())
            (self.folder / f"{name}_settings.py").write_text("".join(lines))

    def day_folder(self, day: int) -> Path:
        folder = self.folder / f"day-{day}"
        folder.mkdir(exist_ok=True)
        return folder

    @property
    def state_folder(self) -> Path:
        return self.folder / ".scrapy" / "fedfresh"

    def crawl_stock(self, day: int) -> Crawl:
        feed = self.day_folder(day) / "stock.jsonl"
        arguments = ["-O", str(feed), "-s", f"USER_AGENT={STOCK_AGENT.format(day=day)}"]
        crawl = Crawl(*self._crawl("stock", day, arguments), rows=read_feed(feed))
        if crawl.exit_status or crawl.errors or not crawl.rows:
            raise BenchmarkError(f"Stock's {self.spider} failed on day {day}:\n{crawl.log[-3000:]}")
        return crawl

    def keep_stock(self, day: int, crawl: Crawl) -> None:
        """Leave the files of a stock run, which may have been made earlier, in the day's folder."""
        folder = self.day_folder(day)
        (folder / "stock.log").write_text(crawl.log)
        (folder / "stock.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in crawl.rows))
        _write_hits(folder / "stock-requests.txt", crawl.hits)

    def crawl_with_addon(self, day: int, settings: Sequence[str]) -> Crawl:
        arguments = [word for setting in settings for word in ("-s", setting)]
        outcome = self._crawl("addon", day, arguments)
        return Crawl(*outcome, rows=read_mirror(self.folder / "mirror.db", self.spider))

    def crawl_with_rival(self, day: int, name: str) -> Crawl:
        feed, copy = self.day_folder(day) / f"{name}.jsonl", self._copies[name]
        outcome = self._crawl(name, day, ["-O", str(feed)])
        if not RIVALS[name].emits_delta:
            copy.clear()
        copy |= {key_of(row, self.key): row for row in read_feed(feed)}
        return Crawl(*outcome, rows=list(copy.values()))

    def _crawl(
        self, kind: str, day: int, arguments: Sequence[str]
    ) -> tuple[int, float, list[Hit], str]:
        log = self.day_folder(day) / f"{kind}.log"
        environment = {
            "PYTHONPATH": str(ROOT),
            "SCRAPY_SETTINGS_MODULE": f"{kind}_settings",
            "SITE_URL": self._site.url,
            **OFFLINE,
            **self._site.clock.for_commands,
        }
        command = [self._python, "-m", "scrapy", "crawl", self.spider, *arguments]
        cpu_before_s = _children_cpu_s()
        exit_status = run_logged(command, environment, folder=self.folder, log=log)
        cpu_s = _children_cpu_s() - cpu_before_s
        hits = self._front.take_hits()
        _write_hits(log.with_name(f"{kind}-requests.txt"), hits)
        if broken := [hit for hit in hits if hit.status >= 500]:
            raise BenchmarkError(f"The site failed on day {day}: {broken[0]}. Try --keep.")
        return exit_status, cpu_s, hits, log.read_text(errors="replace")


def _write_hits(path: Path, hits: Sequence[Hit]) -> None:
    path.write_text("".join(f"{hit.status} {hit.path}\n" for hit in hits))


def _children_cpu_s() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
