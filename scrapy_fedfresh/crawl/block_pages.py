"""Tells a login wall or a block page from a change: many pages suddenly become the same."""

import logging
from time import time

from cachetools import FIFOCache
from scrapy import Request
from scrapy.utils.asyncio import sleep
from xxhash import xxh32_intdigest

from scrapy_fedfresh.change import Body, Detection, content_digest
from scrapy_fedfresh.crawl.hosts import Host, Hosts
from scrapy_fedfresh.crawl.responses import body_of
from scrapy_fedfresh.crawl.scrapy_internals import Engine
from scrapy_fedfresh.crawl.visit import State, Visit

logger = logging.getLogger(__name__)

WALL_PAGES = 4
WALLS_PER_HOST = 8
MOST_SUSPECTS = 4096
SMALL_PAGE_BYTES = 5000
_PLAIN_TEXT = Detection(mode="text")


class BlockPages:
    def __init__(self, hosts: Hosts, engine: Engine) -> None:
        self._hosts = hosts
        self._engine = engine
        self._former_bodies: FIFOCache[tuple[int, int], set[int]] = FIFOCache(MOST_SUSPECTS)

    def seen_on(self, request: Request) -> bool:
        return bool(self._hosts.of(request).block_pages)

    async def is_one(self, visit: Visit) -> bool:
        """Say whether a page's body is a block page, waiting for other pages if in doubt."""
        lease, fetch, comparison = visit.lease, visit.fetch, visit.comparison
        assert lease
        assert fetch
        assert comparison
        if visit.links.has_steps or visit.state is State.CACHED:
            return False
        if visit.is_revisit and not comparison.differs():
            return False
        response, body = fetch.response, body_of(fetch.response)
        host = self._hosts.of_url(lease.url)
        moved = response.url != (lease.record.final_url or lease.url)
        if not visit.is_revisit:
            looks = {
                xxh32_intdigest(response.url.encode()),
                xxh32_intdigest(body.data),
                _text(body),
            }
            return not looks.isdisjoint(host.block_pages)
        thinner = comparison.thinner()
        if body.kind == "json" and not (moved or thinner):
            return False  # small records, such as a stock level, often coincide
        resized = not 0.7 < len(body.data) / max(float(lease.page["size_bytes"]), 1) < 1.3
        if moved and "?" not in response.url:
            look = xxh32_intdigest(response.url.encode())
        elif moved or resized or (thinner and len(body.data) < SMALL_PAGE_BYTES):
            look = _text(body)
        else:
            # Pages that are filled in by a script all have one text, so that proves nothing.
            look = xxh32_intdigest(body.data)
        sightings = self._sight(host, look, lease.record.body)
        delay_s = self._engine.delay_s(response.meta.get("download_slot", ""))
        pace_s = max(host.crawl_delay_s, 1.5 * delay_s)
        began = time()
        while look not in host.block_pages:
            now = time()
            if moved or thinner or resized or len(sightings) > 1:
                expects_more = host.in_flight or now < host.answered_at + pace_s + 0.25
                patience_s = min(2 + WALL_PAGES * pace_s, 60)
            else:
                expects_more, patience_s = host.in_flight, 0.1
            if not expects_more or now > began + patience_s:
                return False
            await sleep(0.02)
        return True

    def _sight(self, host: Host, look: int, former_body: int) -> set[int]:
        former_bodies = self._former_bodies.setdefault((host.id, look), set())
        former_bodies.add(former_body)
        if len(former_bodies) >= WALL_PAGES and look not in host.block_pages:
            host.block_pages = [*host.block_pages[1 - WALLS_PER_HOST :], look]
            self._hosts.changed(host)
            logger.warning(
                "Several pages on %s suddenly share one body or redirect target, like a login "
                "wall or a block page. They count as failed, and keep their stored versions.",
                host.name,
            )
        return former_bodies


def _text(body: Body) -> int:
    return content_digest(_PLAIN_TEXT, body) & 0xFFFF_FFFF
