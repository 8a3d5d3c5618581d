"""Digests of what decides a spider's output for a page, besides the page itself."""

from scrapy.crawler import Crawler
from scrapy.utils.conf import build_component_list
from scrapy.utils.misc import load_object
from xxhash import xxh32_intdigest

from scrapy_fedfresh.coordinator.messages import Code
from scrapy_fedfresh.crawl.credentials import names_a_credential
from scrapy_fedfresh.crawl.serialisation.callbacks import class_source, source_digest
from scrapy_fedfresh.settings import Config

_SCOPE = ("DEPTH_LIMIT", "URLLENGTH_LIMIT", "ROBOTSTXT_OBEY", "CRAWLSPIDER_FOLLOW_LINKS")


def code_digest(crawler: Crawler, config: Config) -> int:
    """Digest the spider's source, and the add-on's own choice of links. Page records hold this."""
    assert crawler.spider is not None
    return source_digest(type(crawler.spider)) ^ config.focus.digest(config.policy)


def code_of(crawler: Crawler, config: Config) -> Code:
    assert crawler.spider is not None
    # What is known of context pages holds only for the way in which it was looked for.
    spider = source_digest(type(crawler.spider)) ^ config.keeps_requests_live
    pipelines = pipelines_digest(crawler, config)
    return Code(spider, _scope_digest(crawler, config), pipelines, not config.keeps_requests_live)


def pipelines_digest(crawler: Crawler, config: Config) -> int | None:
    """Digest the item pipelines, if there is a dataset to hold what they make of items."""
    return _pipelines_digest(crawler) if config.dataset else None


def downloading_digest(crawler: Crawler) -> int:
    """Digest what a project does to every request and response, which a reuse goes around."""
    headers = sorted(crawler.settings.getdict("DEFAULT_REQUEST_HEADERS").items())
    asking = ascii([x for x in headers if not names_a_credential(x[0])]).encode()
    # Their module often holds the spider middlewares too, which no response depends on.
    sources = map(class_source, _components(crawler, "DOWNLOADER_MIDDLEWARES"))
    return xxh32_intdigest(asking + "".join(sources).encode(errors="replace"))


def _pipelines_digest(crawler: Crawler) -> int:
    classes = _components(crawler, "ITEM_PIPELINES")
    names = " ".join(kind.__qualname__ for kind in classes)
    return xxh32_intdigest(names.encode(), source_digest(*classes))


def _components(crawler: Crawler, setting: str) -> list[type]:
    paths = build_component_list(crawler.settings.get_component_priority_dict_with_base(setting))
    return [x for x in map(load_object, paths) if isinstance(x, type)]


def _scope_digest(crawler: Crawler, config: Config) -> int:
    """Digest the other settings that decide which of a callback's requests are followed."""
    domains = getattr(crawler.spider, "allowed_domains", None)
    scope = (
        [str(crawler.settings[name]) for name in _SCOPE],
        sorted(map(str, domains)) if isinstance(domains, list | tuple | set) else None,
        config.ignore_params,
    )
    return xxh32_intdigest(ascii(scope).encode())
