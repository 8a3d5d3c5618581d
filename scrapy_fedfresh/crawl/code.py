"""Digests of what decides a spider's output for a page, besides the page itself."""

from scrapy.crawler import Crawler
from xxhash import xxh32_intdigest

from scrapy_fedfresh.crawl.serialisation.callbacks import source_digest
from scrapy_fedfresh.settings import Config

_SCOPE = ("DEPTH_LIMIT", "URLLENGTH_LIMIT", "ROBOTSTXT_OBEY", "CRAWLSPIDER_FOLLOW_LINKS")


def code_digest(crawler: Crawler, config: Config) -> int:
    """Digest the spider's source, and the add-on's own choice of links. Page records hold this."""
    assert crawler.spider is not None
    return source_digest(crawler.spider) ^ config.focus.digest(config.policy)


def scope_digest(crawler: Crawler, config: Config) -> int:
    """Digest the other settings that decide which of a callback's requests are followed."""
    domains = getattr(crawler.spider, "allowed_domains", None)
    scope = (
        [str(crawler.settings[name]) for name in _SCOPE],
        sorted(map(str, domains)) if isinstance(domains, list | tuple | set) else None,
        config.ignore_params,
    )
    return xxh32_intdigest(ascii(scope).encode())
