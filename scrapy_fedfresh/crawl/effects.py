"""Watches what a visit does to the cookie jars and to the spider's attributes and globals.

Each effect has a name that is the same on every page, so that the coordinator can tell the effects
of a context page from those that all pages have.
"""

import re
import sys
from collections import defaultdict, deque
from operator import is_not
from types import ModuleType
from typing import Any

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response
from xxhash import xxh32_intdigest

from scrapy_fedfresh.change import objects
from scrapy_fedfresh.coordinator.context import ContextFinder
from scrapy_fedfresh.coordinator.messages import Effects
from scrapy_fedfresh.crawl.scrapy_internals import SPIDER_ATTRIBUTES
from scrapy_fedfresh.crawl.tracker import TrackedRequest
from scrapy_fedfresh.crawl.visit import Visit
from scrapy_fedfresh.graph.pages import Flag, host_name

MOST_DEPTH = 3
MOST_NAMED = 16  # a dict or an object with more members is not looked into any deeper
MOST_MEMBERS = 1000  # a larger container is known by its size alone
_LONGEST_NAME = 60
_NOT_STATE = frozenset(
    {"crawler", "settings", "custom_settings", "start_urls", "rules", *SPIDER_ATTRIBUTES}
)
_LIBRARIES = sys.stdlib_module_names - {"types", "argparse"} | {"scrapy", "twisted", "redis"}
_ID = re.compile(r"[0-9a-f]*\d[0-9a-f]*")
_NUMBER = re.compile(r"\d{1,18}")
_SIZE, _MEMBERS, _ABSENT = object(), object(), object()

_Snapshot = dict[tuple[Any, ...], Any]


class EffectWatcher:
    def __init__(self, crawler: Crawler, context: ContextFinder, *, attributes: bool) -> None:
        """Attributes need no watching where every run takes all pages through the spider."""
        self._watches_attributes = attributes
        self._spider = spider = crawler.spider
        self._context = context
        self._has_jars = crawler.settings.getbool("COOKIES_ENABLED")
        classes = [x for x in type(spider).__mro__ if not _is_library(x)]
        modules = [
            sys.modules[name] for name in {x.__module__ for x in classes} & sys.modules.keys()
        ]
        self._shared = [
            (vars(owner), name)
            for owner in (*modules, *classes)
            for name, value in vars(owner).items()
            if not (name.startswith("__") or name in _NOT_STATE or _is_code(value))
        ]
        self._snapshot: _Snapshot = {}
        self._running: Visit | None = None
        #: Visits whose callbacks are waiting for something, perhaps a download of their own.
        self.waiting: set[Visit] = set()
        self._brought: defaultdict[tuple[str, str], set[str]] = defaultdict(set)

    def switch_to(self, visit: Visit | None) -> None:
        """Note whose code runs from here on. What has changed since is the last one's doing."""
        if visit is self._running or not self._watches_attributes:
            return
        before, self._snapshot = self._snapshot, self._look()
        if self._running is not None:
            _compare(before, self._snapshot, self._running)
        self._running = visit

    def see_cookies(
        self, tracked: TrackedRequest | None, request: Request, response: Response
    ) -> None:
        if not self._has_jars or request.meta.get("dont_merge_cookies"):
            return
        is_set, is_sent = b"Set-Cookie" in response.headers, b"Cookie" in request.headers
        if tracked and is_sent:
            tracked.visit.trace.sent_cookies = True
        if is_set or request.cookies:
            effects = _cookie_effects(request, response)
            for visit in [tracked.visit] if tracked else self.waiting:
                visit.trace.effects |= effects

    def has_lost_session(self, visit: Visit, request: Request) -> bool:
        """Say whether a cookie that a context page brought has expired, or been replaced."""
        jar = _jar(request)
        if not (self._brought and jar in self._brought) or visit.had(Flag.CONTEXT):
            return False
        if request.meta.get("dont_merge_cookies") or not visit.is_revisit:
            return False
        sent, telling = _sent_cookies(request), visit.trace.effects - self._context.noise
        return any(
            name not in sent or f"cookie changed {name}" in telling for name in self._brought[jar]
        )

    def of(self, visit: Visit, request: Request, *, has_items: bool) -> Effects | None:
        """Return a finished visit's effects, if its callback has run."""
        if visit is self._running:
            self.switch_to(None)
        trace, led_to, fetch = visit.trace, visit.links.led_to, visit.fetch
        if not ((trace.parsed or led_to) and fetch and visit.lease) or visit.is_reuse:
            return None
        names = set(trace.effects)
        if led_to and trace.counters:
            # A number that only goes up is a tally, unless it makes the next request.
            numbers = set(map(int, _NUMBER.findall(" ".join(led_to))))
            names.update(name for name, (_, new) in trace.counters.items() if new in numbers)
        if trace.sent_cookies and len(visit.links.pages) == 1 and not has_items:
            names.add("session")  # all that such a page can do is to change it on the server
        if led_to:
            brought = (name.removeprefix("cookie new ") for name in names if "cookie new " in name)
            for name in brought:
                self._brought[_jar(request)].add(name)
        same = not visit.links.has_steps and not trace.beyond_body
        same = same and visit.lease.record.body == xxh32_intdigest(fetch.response.body)
        differs = visit.is_revisit and not same
        counters, has_child = frozenset(trace.counters), visit.links.has_child
        return Effects(frozenset(names), counters, bool(led_to), differs, has_child)

    def _look(self) -> _Snapshot:
        snapshot: _Snapshot = {}
        for namespace, name in self._shared:
            _flatten(namespace.get(name), (name,), snapshot)
        for name, value in vars(self._spider).items():
            if name not in _NOT_STATE:
                _flatten(value, (name,), snapshot)
        return snapshot


def _is_library(cls: type) -> bool:
    return cls.__module__.partition(".")[0] in _LIBRARIES


def _is_code(value: object) -> bool:
    return isinstance(value, type | ModuleType) or hasattr(type(value), "__get__")


def _flatten(value: Any, path: tuple[Any, ...], snapshot: _Snapshot) -> None:
    snapshot[path] = value
    kind = type(value)
    if kind is str or kind is int or value is None:
        return
    if not isinstance(value, dict | list | set | deque):
        if _is_library(kind):
            return
        value = objects.attributes(value)
    snapshot[(*path, _SIZE)] = size = len(value)
    # A pipeline's thread may be adding to it, so it is copied in one step.
    if isinstance(value, dict) and size <= MOST_NAMED and len(path) < MOST_DEPTH:
        for key, member in list(value.items()):
            _flatten(member, (*path, key), snapshot)
    elif size <= MOST_MEMBERS:
        snapshot[(*path, _MEMBERS)] = tuple(value.values() if isinstance(value, dict) else value)


def _compare(before: _Snapshot, after: _Snapshot, visit: Visit) -> None:
    """Values are compared by identity, so that setting an equal one is an effect too."""
    trace = visit.trace
    for path, new in after.items():
        old = before.get(path, _ABSENT)
        if old is new or (type(new) is int and type(old) is int and old == new):
            continue
        top = f"attribute {path[0]}"
        if path[-1] is _SIZE:
            trace.effects.add(f"{top} {'grows' if old is _ABSENT or new > old else 'shrinks'}")
        elif path[-1] is _MEMBERS:
            if old is not _ABSENT and len(old) == len(new) and any(map(is_not, old, new)):
                trace.effects.add(f"{top} changes")
        elif type(new) is int and (new == 1 if old is _ABSENT else type(old) is int and new > old):
            trace.counters[top] = (new - 1 if old is _ABSENT else old, new)
        elif old is _ABSENT and len(path) > 1:
            trace.effects.add(f"{top} grows")
        else:
            trace.effects.add(_named(" ".join([top, *map(str, path[1:2])])))


def _cookie_effects(request: Request, response: Response) -> set[str]:
    sent = _sent_cookies(request)
    effects = {"cookie given"} if request.cookies else set()
    for header in response.headers.getlist(b"Set-Cookie"):
        name, _, value = header.decode("latin-1").partition(";")[0].partition("=")
        name = _named(name.strip())
        effects.add(f"cookie set {name}")
        if sent.get(name) != value.strip():
            effects.add(f"cookie {'changed' if name in sent else 'new'} {name}")
    return effects


def _sent_cookies(request: Request) -> dict[str, str]:
    header = b"; ".join(request.headers.getlist(b"Cookie")).decode("latin-1")
    pairs = (pair.partition("=") for pair in header.split(";"))
    return {_named(name.strip()): value.strip() for name, _, value in pairs}


def _jar(request: Request) -> tuple[str, str]:
    return host_name(request.url), str(request.meta.get("cookiejar"))


def _named(text: str) -> str:
    """Leave out ids, as in a cookie for each product viewed."""
    return _ID.sub("#", text[:_LONGEST_NAME]).encode(errors="replace").decode()
