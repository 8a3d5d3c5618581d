"""The one line of settings."""

import sys
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Any, Self

from scrapy.crawler import Crawler
from scrapy.exceptions import NotConfigured
from scrapy.settings import BaseSettings
from scrapy.utils.misc import load_object
from scrapy.utils.python import global_object_name

from scrapy_fedfresh.errors import FedfreshError, SettingError
from scrapy_fedfresh.loading import importing
from scrapy_fedfresh.versions import require_known_scrapy

_HERE = "scrapy_fedfresh.components"
_SCHEDULER = f"{_HERE}.scheduler.Scheduler"
_OBSERVER = f"{_HERE}.observer.Observer"
_NOTICES = f"{_HERE}.notices.NoticeExchange"
_FEDERATION = f"{_HERE}.federation.FederationSync"
_TARGETS = f"{_HERE}.targets.Targets"
_METRICS = f"{_HERE}.metrics.MetricsServer"
_SEEDS = f"{_HERE}.redis_seeds.SeedReader"
_POLITENESS = f"{_HERE}.politeness.PolitenessMiddleware"
_ROBOTS = f"{_HERE}.robotstxt.RobotsMiddleware"
_NOT_MODIFIED = f"{_HERE}.not_modified.NotModifiedMiddleware"
_OUTPUT = f"{_HERE}.spidermiddlewares.OutputMiddleware"
_EXCEPTIONS = f"{_HERE}.spidermiddlewares.ExceptionMiddleware"
_STOCK_ROBOTS = "scrapy.downloadermiddlewares.robotstxt.RobotsTxtMiddleware"

_COMPONENTS: dict[str, dict[str, int]] = {
    "EXTENSIONS": {_OBSERVER: 100, _SEEDS: 120},
    # Past the HTTP cache, so that it sees only what goes to the site.
    "DOWNLOADER_MIDDLEWARES": {_POLITENESS: 990},
    "SPIDER_MIDDLEWARES": {_OUTPUT: 10, _EXCEPTIONS: 1010},
}

_LOGS = "FEDFRESH_CHANGE_LOGS"
_CHANGE_LOGS = {
    "scrapy_fedfresh.change_logs.wordpress.WordPress": 100,
    "scrapy_fedfresh.change_logs.wikis.MediaWiki": 200,
    "scrapy_fedfresh.change_logs.search_indexes.MkDocs": 300,
    "scrapy_fedfresh.change_logs.search_indexes.Sphinx": 400,
    "scrapy_fedfresh.change_logs.wikis.WikiFeed": 900,
}

#: Other paths by which a project's settings may name the components.
_ALIASES = {
    "scrapy_fedfresh.crawl.scheduler.Scheduler": _SCHEDULER,
    "scrapy_fedfresh.crawl.observer.Observer": _OBSERVER,
    "scrapy_fedfresh.crawl.sync.Sync": _FEDERATION,
    "scrapy_fedfresh.crawl.seeds.SeedReader": _SEEDS,
    "scrapy_fedfresh.crawl.wire.WireMiddleware": _POLITENESS,
    "scrapy_fedfresh.crawl.robots.RobotsMiddleware": _ROBOTS,
    "scrapy_fedfresh.crawl.output.OutputMiddleware": _OUTPUT,
    "scrapy_fedfresh.crawl.output.ExceptionMiddleware": _EXCEPTIONS,
}


class Addon:
    """Turns a project into a recrawler: ``ADDONS = {"scrapy_fedfresh.Addon": 300}``."""

    def __init__(self, crawler: Crawler) -> None:
        self._crawler = crawler

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)

    @classmethod
    def update_pre_crawler_settings(cls, settings: BaseSettings) -> None:
        """Stop under a Scrapy so foreign that a crawl could not even report it in one message."""
        try:
            require_known_scrapy()
        except FedfreshError as error:
            try:
                import_module("scrapy_fedfresh.crawl.scrapy_internals")
            except (ImportError, AttributeError):
                raise SystemExit(str(error)) from None

    @importing()
    def update_settings(self, settings: BaseSettings) -> None:
        # Every scrapy command imports this module, and these imports are slow.
        try:
            from scrapy_fedfresh.crawl.scrapy_internals import Invocation
            from scrapy_fedfresh.settings import Config
        except (ImportError, AttributeError):
            require_known_scrapy()
            raise

        invocation = Invocation.of(self._crawler)
        if not invocation.crawls:
            raise NotConfigured
        with invocation.stopping_on_errors():
            require_known_scrapy()
            _install_scheduler(settings)
            config = Config.from_settings(settings)
        for name, components in _COMPONENTS.items():
            _add(settings, name, components)
        _add_change_logs(settings)
        if config.policy.whole:
            _add(settings, "DOWNLOADER_MIDDLEWARES", {_NOT_MODIFIED: 1})
        if config.federation:
            _add(settings, "EXTENSIONS", {_FEDERATION: 110})
            if config.federation.shared_hosts is not None:
                _add(settings, "EXTENSIONS", {_NOTICES: 111})
        if config.has_targets:
            # Before the observer, so that a missing driver is found before the state is opened.
            _add(settings, "EXTENSIONS", {_TARGETS: 90})
        if config.metrics:
            _add(settings, "EXTENSIONS", {_METRICS: 80})
        _replace_robots(settings)


def _add(settings: BaseSettings, name: str, components: dict[str, int]) -> None:
    """Add the components that the project has neither placed nor turned off."""
    named = {_path(component) for component in settings.getdict(name)}
    ours = {path: position for path, position in components.items() if path not in named}
    _set(settings, name, ours | settings.getdict(name))


def _add_change_logs(settings: BaseSettings) -> None:
    from scrapy_fedfresh.settings.values import is_unset

    settings.set(f"{_LOGS}_BASE", _CHANGE_LOGS, "addon")
    for name in (_LOGS, f"{_LOGS}_BASE"):  # on the command line they are JSON
        _set(settings, name, {} if is_unset(settings[name]) else settings.getdict(name))


def _install_scheduler(settings: BaseSettings) -> None:
    if settings.getpriority("SCHEDULER") and _path(settings["SCHEDULER"]) != _SCHEDULER:
        raise SettingError(
            f"SCHEDULER = {settings['SCHEDULER']!r} conflicts with scrapy-fedfresh, "
            "which brings its own scheduler. Remove the SCHEDULER setting."
        )
    settings.set("SCHEDULER", _SCHEDULER, "addon")


def _replace_robots(settings: BaseSettings) -> None:
    name = "DOWNLOADER_MIDDLEWARES"
    for stock, position in settings.get_component_priority_dict_with_base(name).items():
        if _path(stock) == _STOCK_ROBOTS:
            _set(settings, name, settings.getdict(name) | {stock: None, _ROBOTS: position})


def _set(settings: BaseSettings, name: str, value: dict[Any, Any]) -> None:
    settings.set(name, value, settings.getpriority(name) or 0)


def _path(component: Any) -> str:
    path = component if isinstance(component, str) else global_object_name(component)
    return _ALIASES.get(path, path)


def _load_alias(module: str, name: str) -> Any:
    if f"{module}.{name}" not in _ALIASES:
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    return load_object(_ALIASES[f"{module}.{name}"])


# Scrapy imports every path in the settings, even one that is turned off.
for _name in {alias.rpartition(".")[0] for alias in _ALIASES}:
    _module = import_module(_name) if find_spec(_name) else ModuleType(_name)
    vars(sys.modules.setdefault(_name, _module))["__getattr__"] = partial(_load_alias, _name)
