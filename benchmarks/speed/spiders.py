"""The measured process. It runs the spider that its argument describes, and prints its figures."""

import asyncio
import json
import os
import sys
import time
from pathlib import Path

from scrapy import Request, Spider, signals
from scrapy.crawler import AsyncCrawlerProcess
from scrapy.exceptions import DontCloseSpider

from speed.web import url_of

BEAT_S = 0.005
DAY_S = 86_400
SETTLING_S = 75  # the link graph is stored within a minute of the last fetch


def memory_bytes():
    """Return the resident size, and its peak."""
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return [1024 * int(status[name].split()[0]) for name in ("VmRSS", "VmHWM")]


class Shop(Spider):
    """An ordinary spider, which notes the time and the memory as it goes."""

    name = "shop"
    warm_up = 0  # fetches before the steady part
    fetches = None  # after which to stop
    beats = False
    stays_with = 0  # so many workers end together
    seeds, hosts = 0, 1  # start pages besides the given ones, and how many hosts they are on

    def __init__(self, **arguments):
        super().__init__(**arguments)
        self.figures = {"fetches": 0, "late_s": []}
        self._stopping = self._beating = None

    async def start(self):
        self.crawler.signals.connect(self._sent, signals.request_reached_downloader)
        self.figures["opened_cpu_s"] = time.process_time()
        for url in self.start_urls:
            yield Request(url)
        # All at once, so that the scheduler is as full as one that resumes a state.
        for number in range(self.seeds):
            self.crawler.engine.crawl(Request(url_of(number, self.hosts)))

    def parse(self, response):
        self._count()
        yield {"name": response.css("h1::text").get(), "price": response.css(".price::text").get()}
        yield from response.follow_all(css="a")

    def _sent(self):
        self.crawler.signals.disconnect(self._sent, signals.request_reached_downloader)
        self.figures |= {"first_at": time.time(), "first_cpu_s": time.process_time()}
        if self.beats:
            self._beating = asyncio.ensure_future(self._beat())

    def _count(self):
        figures = self.figures
        figures["fetches"] += 1
        if figures["fetches"] == self.warm_up:
            figures["warm_cpu_s"] = time.process_time()
        if figures["fetches"] == self.fetches:
            figures["last_cpu_s"] = time.process_time()
            self._stopping = asyncio.ensure_future(self._stop())

    async def _stop(self):
        if self.stays_with:
            await self._wait_for_others()
        self.figures["resident_bytes"], self.figures["peak_bytes"] = memory_bytes()
        await self.crawler.engine.close_spider_async()

    async def _wait_for_others(self):
        """Go on until this worker has loaded its shards, and every other is as far."""
        from scrapy_fedfresh.components.observer import crawl_of

        coordinator, folder = (
            crawl_of(self.crawler).coordinator,
            Path(self.settings["FEDFRESH_DIR"]),
        )
        while coordinator.pages.share < 0.95 / self.stays_with:
            await asyncio.sleep(0.1)
        (folder / f"ready-{os.getpid()}").touch()
        while len(list(folder.glob("ready-*"))) < self.stays_with:
            await asyncio.sleep(0.1)

    async def _beat(self):
        while self._stopping is None:
            due = time.monotonic() + BEAT_S
            await asyncio.sleep(BEAT_S)
            self.figures["late_s"].append(time.monotonic() - due)


class Idle(Shop):
    """Notes what it writes in a stretch of time, some while after its last fetch."""

    name = "idle"

    def _count(self):
        self.figures["fetches"] += 1
        if self.figures["fetches"] == self.fetches:
            self._stopping = asyncio.ensure_future(self._watch())

    async def _watch(self):
        await asyncio.sleep(SETTLING_S)
        before, began_s = self._written_bytes(), time.process_time()
        await asyncio.sleep(60 * self.minutes)
        self.figures["written_bytes"] = self._written_bytes() - before
        self.figures["idle_cpu_s"] = time.process_time() - began_s
        await self.crawler.engine.close_spider_async()

    def _written_bytes(self):
        """Count what Redis has appended to its log, or else all that this process has written."""
        if url := self.settings["REDIS_URL"]:
            import redis  # here, so that no other crawl pays for it

            with redis.Redis.from_url(url) as client:
                return client.info("persistence")["aof_current_size"]
        return int(Path("/proc/self/io").read_text().split("wchar:")[1].split()[0])


class Queue(Spider):
    """Holds the engine still, and passes requests through its scheduler by hand."""

    name = "queue"
    dequeues = True

    async def start(self):
        self.crawler.signals.connect(self._stay, signals.spider_idle)
        self.crawler.engine.pause()
        self._task = asyncio.ensure_future(self._run())
        for request in ():
            yield request

    def _stay(self):
        raise DontCloseSpider

    async def _run(self):
        scheduler = self.crawler.engine._slot.scheduler
        await asyncio.sleep(0.2)
        began_s, (before_bytes, _) = time.process_time(), memory_bytes()
        for number in range(self.requests):
            scheduler.enqueue_request(Request(url_of(number, self.hosts), self.parse))
            if number % 30 == 0:  # as a callback's links would come
                await asyncio.sleep(0)
        left = self.requests * self.dequeues
        while left:
            if scheduler.next_request():
                left -= 1
            else:
                await asyncio.sleep(0.001)
        self.figures = {
            "queue_cpu_s": time.process_time() - began_s,
            "grown_bytes": memory_bytes()[0] - before_bytes,
        }
        await self.crawler.engine.close_spider_async()


class Counting(Spider):
    """Counts its pages in an attribute, and yields items for products alone."""

    name = "counting"
    pages = 0

    @property
    def figures(self):
        return {"fetches": self.pages}

    def parse(self, response):
        self.pages += 1
        if price := response.css(".price::text").get():
            yield {"name": response.css("h1::text").get(), "price": price}
        yield from response.follow_all(css="a")


class Lists(Spider):
    """Yields an item for each row of a list."""

    name = "lists"

    @property
    def figures(self):
        return {"changed": self.crawler.stats.get_value("item_scraped_count", 0)}

    def parse(self, response):
        for row in response.css("tr"):
            name, price, stock = row.css("td::text").getall()
            yield {"name": name, "price": float(price), "in_stock": stock == "yes"}
        yield from response.follow_all(css="a")


def shift_clock(days):
    """Call this before the add-on is imported, as it keeps the function."""
    true_time = time.time
    time.time = lambda: true_time() + days * DAY_S


def main():
    job = json.loads(sys.argv[1])
    if job["days_ahead"]:
        shift_clock(job["days_ahead"])
    quiet = {"LOG_LEVEL": "WARNING", "TELNETCONSOLE_ENABLED": False}
    process = AsyncCrawlerProcess(quiet | job["settings"])
    spiders = {spider.name: spider for spider in (Shop, Idle, Queue, Counting, Lists)}
    crawler = process.create_crawler(spiders[job["spider"]])
    process.crawl(crawler, **job["arguments"])
    process.start()
    totals = {"cpu_s": time.process_time(), "final_peak_bytes": memory_bytes()[1]}
    for name in ("not_modified", "reused"):
        totals[name] = crawler.stats.get_value(f"fedfresh/{name}", 0)
    print(json.dumps(crawler.spider.figures | totals))


if __name__ == "__main__":
    main()
