"""Names for a spider's callbacks and crawl rules that outlive a process and an edit."""

from __future__ import annotations

import inspect
import re
import sys
import zlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum
from typing import Any

from itemadapter import is_item
from scrapy import Spider
from scrapy.spiders import CrawlSpider, Rule, SitemapSpider

from scrapy_fedfresh.change.objects import is_record
from scrapy_fedfresh.crawl.scrapy_internals import SPIDER_CALLBACKS, compiled_rules, rule_meta
from scrapy_fedfresh.crawl.serialisation.values import Unreadable, Unserialisable, look_up, pack

Callback = Callable[..., Any]

_FRAMEWORKS = frozenset({"scrapy", "scrapy_redis"})
# Scrapy looks for these on a spider, though no base class defines them.
_HOOKS = frozenset({"closed", "start_requests"})
_EXTRACTOR_OPTIONS = ("allow_res", "deny_res", "allow_domains", "restrict_xpaths", "restrict_text")


class MissingCallback(Unreadable):
    """A stored request names a callback or a rule that the spider no longer has."""


class Methods:
    """The methods of a spider that a stored request may call, by name."""

    def __init__(self, spider: Spider) -> None:
        self._spider = spider
        self._names: dict[Callback, str] = {}
        self._methods: dict[str, Callback] = {}
        inherited = {
            name
            for cls in type(spider).__mro__
            if _package(cls) in _FRAMEWORKS
            for name in vars(cls)
        }
        self._machinery = (inherited | _HOOKS) - SPIDER_CALLBACKS

    def name(self, callback: Callback) -> str:
        """Return the name of *callback*, or raise :exc:`Unserialisable`."""
        if inspect.ismethod(callback):
            if name := self._names.get(callback):
                return name
            # A decorator or an assignment may have put it under a name that is not its own.
            for name in (getattr(callback, "__name__", ""), *dir(self._spider)):
                if self.find(name) == callback:
                    self._names[callback] = name
                    return name
        label = getattr(callback, "__qualname__", type(callback).__qualname__)
        raise Unserialisable(f"{label} is not a callback method of the spider")

    def find(self, name: str) -> Callback | None:
        """Return the method called *name*, if it could be a callback."""
        if name in self._methods:
            return self._methods[name]
        if name.startswith("__") or name in self._machinery:
            return None
        # A static look first, so that stored data cannot make a property run.
        attribute = inspect.getattr_static(self._spider, name, None)
        if not (callable(attribute) or isinstance(attribute, classmethod)):
            return None
        method = getattr(self._spider, name)
        if not (inspect.ismethod(method) and _takes_a_response(method)):
            return None
        self._methods[name] = method
        return method

    def for_sitemap_entry(self, url: str) -> Callback | None:
        """Return the callback that a ``SitemapSpider`` would now give to *url*."""
        if isinstance(self._spider, SitemapSpider):
            for pattern, callback in self._spider.sitemap_rules:
                if re.search(pattern, url):
                    return self.find(callback) if isinstance(callback, str) else callback
        return None


class OwnCode:
    """What meta and cb_kwargs may refer to: the spider's methods, and what its package defines.

    Plugins call what they find in meta, so stored data must not be able to name any other code.
    """

    def __init__(self, spider: Spider, methods: Methods) -> None:
        self._package = _package(type(spider))
        self._methods = methods

    def name(self, code: Any) -> str:
        if inspect.ismethod(code):
            return self._methods.name(code)
        path = f"{code.__module__}:{code.__qualname__}"
        if self._look_up(path) is not code:
            raise Unserialisable(f"{path} is not at the top of a module in the spider's package")
        return path

    def find(self, name: str) -> Any:
        found = self._look_up(name) if ":" in name else self._methods.find(name)
        if found is None:
            raise Unreadable(f"the spider's package has no {name[:100]!r}")
        return found

    def _look_up(self, path: str) -> object:
        found = look_up(path)
        if not (inspect.isfunction(found) or inspect.isclass(found)):
            return None
        is_own = _package(found) == self._package and self._package not in _FRAMEWORKS
        return found if is_own else None


@dataclass(frozen=True, slots=True)
class RuleKey:
    """What a rule is, wherever it stands in ``CrawlSpider.rules``."""

    #: The callback's name and a digest of all else that the rule does with a response.
    action: str
    #: A digest of which links it takes. It tells rules apart when their actions cannot.
    extractor: int

    @classmethod
    def of(cls, rule: Rule) -> RuleKey:
        rest = _digest([rule.cb_kwargs, rule.follow, rule.errback])
        options = [getattr(rule.link_extractor, option, None) for option in _EXTRACTOR_OPTIONS]
        name = getattr(rule.callback, "__name__", "")
        return cls(f"{name}:{rest:08x}", _digest(options) & 0xFFFF)

    @property
    def callback_name(self) -> str:
        return self.action.partition(":")[0]


class Rules:
    """Translates between a ``CrawlSpider``'s rule indexes and :class:`RuleKey`."""

    def __init__(self, spider: CrawlSpider) -> None:
        self._spider = spider
        self._rules: list[Rule] = []
        self._keys: list[RuleKey] = []

    def key(self, index: object) -> RuleKey | None:
        """Return the key of the rule that ``meta["rule"]`` points at, if it points at one."""
        keys = self._current_keys()
        return keys[index] if isinstance(index, int) and 0 <= index < len(keys) else None

    def index(self, key: RuleKey, url: str) -> int | None:
        """Find the rule that does with *url* what the rule *key* did."""
        keys = self._current_keys()
        if key in keys:
            return keys.index(key)
        alike = [index for index, other in enumerate(keys) if other.action == key.action]
        for index in alike:
            if self._matches(index, url):
                return index
        # If its links now lead to another action, the rules that are alike are no stand-ins.
        repurposed = any(other.extractor == key.extractor for other in keys)
        return alike[0] if alike and not repurposed else None

    def meta(self, index: int) -> dict[str, Any]:
        return rule_meta(self._spider, index)

    def stand_in(self, key: RuleKey | None, url: str) -> int | None:
        """Find the rule that best replaces *key*, among those that would take *url*."""
        keys = self._current_keys()

        def likeness(index: int) -> tuple[bool, ...]:
            other = keys[index]
            return (
                key is not None and other.extractor == key.extractor,
                key is not None and other.callback_name == key.callback_name,
                # A rule with no pattern picks links by their place in a page, and matches any URL.
                bool(getattr(self._rules[index].link_extractor, "allow_res", None)),
                bool(other.callback_name) == (key is None or bool(key.callback_name)),
            )

        matching = [index for index in range(len(keys)) if self._matches(index, url)]
        return max(matching, key=likeness, default=None)

    def _matches(self, index: int, url: str) -> bool:
        # A custom link extractor needs only extract_links().
        matches = getattr(self._rules[index].link_extractor, "matches", None)
        return matches is None or bool(matches(url))

    def _current_keys(self) -> list[RuleKey]:
        # Some spiders compile their rules again while they run.
        if self._rules != compiled_rules(self._spider):
            self._rules = list(compiled_rules(self._spider))
            self._keys = [RuleKey.of(rule) for rule in self._rules]
        return self._keys


def source_digest(*classes: type) -> int:
    """Return 32 bits that change with the modules of these classes and their own bases."""
    bases = (base for cls in classes for base in cls.__mro__)
    modules = [cls.__module__ for cls in bases if _is_own(cls)]
    digest = 0
    for name in dict.fromkeys(modules):
        module = sys.modules.get(name)
        with suppress(OSError, TypeError, AttributeError, ImportError):  # It may have no file.
            # The loader also reads from the eggs that Scrapyd deploys.
            digest = zlib.crc32(module.__loader__.get_data(module.__file__), digest)  # type: ignore[union-attr]
    return digest


def class_source(cls: type) -> str:
    """Return the source of a class and its own bases, as far as it can be had."""
    sources = []
    for base in filter(_is_own, cls.__mro__):
        with suppress(OSError, TypeError):
            sources.append(inspect.getsource(base))
    return "".join(sources)


def _is_own(cls: type) -> bool:
    return _package(cls) not in {*_FRAMEWORKS, *sys.stdlib_module_names, _package(Methods)}


def _package(code: type | Callback) -> str:
    return code.__module__.partition(".")[0]


def _takes_a_response(method: Callback) -> bool:
    try:
        inspect.signature(method).bind_partial(None)
    except (TypeError, ValueError):
        return False
    return True


def _digest(value: object) -> int:
    return zlib.crc32(_describe(value))


def _describe(value: object) -> bytes:
    """Render any value alike in every process: with no address, and in no accidental order."""
    if isinstance(value, Mapping):
        return pack(sorted(_describe(pair) for pair in value.items()))
    if isinstance(value, list | tuple):
        return pack([_describe(member) for member in value])
    if isinstance(value, re.Pattern):
        return pack(value.pattern)
    if isinstance(value, Enum):
        return pack(value.name)
    cls: type = type(value)
    if is_record(cls) and not is_item(
        value
    ):  # Stored keys of rules know such an object by its class alone.
        return pack(cls.__name__)
    try:
        return pack(value)
    except Unserialisable:
        return pack(getattr(value, "__name__", type(value).__name__))
