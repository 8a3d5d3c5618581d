"""One crawler on one linked site."""

from typing import Generic, TypeVar

import numpy as np

from scrapy_fedfresh.frontier.policy import Budget
from scrapy_fedfresh.frontier.price import Bucket
from scrapy_fedfresh.lab.paper.crawlers import Crawler, Haul, Sighting
from scrapy_fedfresh.lab.paper.web import HOME, STEP_S, Site
from scrapy_fedfresh.lab.times import DAY_S
from scrapy_fedfresh.lab.world import World
from scrapy_fedfresh.model.columns import Rows

C_co = TypeVar("C_co", bound=Crawler, covariant=True)


class Crawl(Generic[C_co]):
    """Every fetch is paid for, from a bucket that starts empty and holds a day's allowance."""

    def __init__(self, site: Site, schedule: C_co) -> None:
        self.site = site
        self.schedule = schedule
        self.world = World(site.trace)
        start = self._wake_at = site.trace.start
        self._bucket = Bucket(Budget(site.per_day, DAY_S), start)
        self._bucket.restore([0.0, start])
        # The site's numbers would give away the order of births, so the crawler has its own.
        self._sighted = [HOME]
        self._numbers = {HOME: 0}
        self._depths = {HOME: 0}
        self._fetched: set[int] = set()
        schedule.discover([Sighting(site.trace.urls[HOME], 0, newcomer=False)], start)

    def advance(self, until: float) -> None:
        """Take every step that comes before ``until``."""
        while (now := self._wake_at) < min(until, self.site.trace.end):
            tokens = self._bucket.balance(now)
            chosen = self.schedule.choose(now, tokens)
            if len(chosen) > tokens:
                raise ValueError(f"A crawler chose {len(chosen)} pages with {tokens:.2f} tokens.")
            if len(chosen):
                self._bucket.spend(len(chosen), now)
                self._fetch(chosen, now)
            self._wake_at = max(self.schedule.wake_at(now), now + STEP_S)

    def _fetch(self, chosen: Rows, now: float) -> None:
        pages = np.array([self._sighted[number] for number in chosen.tolist()])
        self.world.births(now)
        changed, gone, _ = self.world.fetch(pages, now)
        sightings, cited = [], []
        outlinks = np.zeros(len(pages), int)
        for n in np.flatnonzero(~gone).tolist():
            page = int(pages[n])
            revisit = page in self._fetched
            self._fetched.add(page)
            links = set(self.site.links(page, now).tolist())
            outlinks[n] = len(links)
            for link in sorted(links):
                if link not in self._numbers:
                    sightings.append(self._sight(link, page, newcomer=revisit))
                elif not revisit:
                    cited.append(self._numbers[link])
        if sightings:
            self.schedule.discover(sightings, now)
        self.schedule.record(Haul(chosen, changed, gone, outlinks, np.array(cited, int)), now)

    def _sight(self, page: int, parent: int, *, newcomer: bool) -> Sighting:
        self._numbers[page] = len(self._sighted)
        self._sighted.append(page)
        self._depths[page] = self._depths[parent] + 1
        return Sighting(self.site.trace.urls[page], self._depths[page], newcomer)
