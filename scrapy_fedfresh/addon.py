"""The one line of settings."""

from typing import Self

from scrapy.crawler import Crawler
from scrapy.exceptions import NotConfigured
from scrapy.settings import BaseSettings

from scrapy_fedfresh.errors import SettingError

_SCHEDULER = "scrapy_fedfresh.components.scheduler.Scheduler"
_SYNC = "scrapy_fedfresh.components.federation.FederationSync"
_STOCK_ROBOTS = "scrapy.downloadermiddlewares.robotstxt.RobotsTxtMiddleware"
_ROBOTS = "scrapy_fedfresh.components.robotstxt.RobotsMiddleware"
_COMPONENTS: dict[str, dict[str, int]] = {
    "EXTENSIONS": {
        "scrapy_fedfresh.components.observer.Observer": 100,
        "scrapy_fedfresh.components.redis_seeds.SeedReader": 120,
    },
    # Past the HTTP cache, so that it sees only what goes to the site.
    "DOWNLOADER_MIDDLEWARES": {"scrapy_fedfresh.components.politeness.PolitenessMiddleware": 990},
    "SPIDER_MIDDLEWARES": {
        "scrapy_fedfresh.components.spidermiddlewares.OutputMiddleware": 10,
        "scrapy_fedfresh.components.spidermiddlewares.ExceptionMiddleware": 1010,
    },
}


class Addon:
    """HostLock a project into a recrawler: ``ADDONS = {"scrapy_fedfresh.Addon": 300}``."""

    def __init__(self, crawler: Crawler) -> None:
        self._crawler = crawler

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)

    def update_settings(self, settings: BaseSettings) -> None:
        # Every scrapy command imports this module, and these imports are slow.
        from scrapy_fedfresh.crawl.invocation import Invocation
        from scrapy_fedfresh.settings import Config

        invocation = Invocation.of(self._crawler)
        if not invocation.crawls:
            raise NotConfigured
        with invocation.stopping_on_errors():
            _install_scheduler(settings)
            config = Config.from_settings(settings)
        for name, components in _COMPONENTS.items():
            _add(settings, name, components)
        if config.federation:
            _add(settings, "EXTENSIONS", {_SYNC: 110})
        _replace_robots(settings)


def _add(settings: BaseSettings, name: str, components: dict[str, int]) -> None:
    settings.set(name, {**components, **settings.getdict(name)}, _priority(settings, name))


def _install_scheduler(settings: BaseSettings) -> None:
    if settings.getpriority("SCHEDULER") and settings["SCHEDULER"] != _SCHEDULER:
        raise SettingError(
            f"SCHEDULER = {settings['SCHEDULER']!r} conflicts with scrapy-fedfresh, "
            "which brings its own scheduler. Remove the SCHEDULER setting."
        )
    settings.set("SCHEDULER", _SCHEDULER, "addon")


def _replace_robots(settings: BaseSettings) -> None:
    name = "DOWNLOADER_MIDDLEWARES"
    middlewares = settings.get_component_priority_dict_with_base(name)
    for stock, position in middlewares.items():
        path = stock if isinstance(stock, str) else f"{stock.__module__}.{stock.__qualname__}"
        if path == _STOCK_ROBOTS and position is not None:
            changes = {stock: None, _ROBOTS: position}
            settings.set(name, {**settings.getdict(name), **changes}, _priority(settings, name))


def _priority(settings: BaseSettings, name: str) -> int:
    return settings.getpriority(name) or 0
