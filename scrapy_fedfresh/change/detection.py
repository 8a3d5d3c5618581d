"""The user's say in what counts as a change: the mode, selectors, ignored fields and patterns."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cached_property, lru_cache

from cssselect import SelectorError
from lxml import etree
from parsel.csstranslator import GenericTranslator, HTMLTranslator
from xxhash import xxh32_intdigest

from scrapy_fedfresh.change.url_params import without_params

MODES = ("auto", "items", "text", "body")

# The prefixes that parsel registers, so that a spider's own XPath works here too.
_NAMESPACES = {"re": "http://exslt.org/regular-expressions", "set": "http://exslt.org/sets"}


@dataclass(frozen=True)
class Detection:
    """What to compare.

    ``select`` and ``ignore`` hold CSS or XPath. ``ignore_fields`` holds field names, which
    apply at any depth, and dotted paths, which start at the item. ``ignore_patterns`` holds
    regular expressions, which are cut in their order after the URL parameters in
    ``ignore_params``. With ``sections``, a page's items are the parts of one text.
    """

    mode: str = "auto"
    select: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    ignore_fields: tuple[str, ...] = ()
    ignore_patterns: tuple[str, ...] = ()
    ignore_params: tuple[str, ...] = ()
    sections: bool = False

    def __post_init__(self) -> None:
        if self.mode not in MODES:
            raise ValueError(f"{self.mode!r} is not a detection mode; use {', '.join(MODES)}")
        for name in ("select", "ignore", "ignore_fields", "ignore_patterns", "ignore_params"):
            given = getattr(self, name)
            object.__setattr__(self, name, (given,) if isinstance(given, str) else tuple(given))
        for selector in (*self.select, *self.ignore):
            compile_selector(selector, html=True)

    @cached_property
    def digest(self) -> int:
        """Equal for settings that compare alike, whatever the order of selectors and names."""
        lists = [sorted(set(names)) for names in (self.select, self.ignore, self.ignore_fields)]
        if self.cuts:  # Stored versions hold digests that were made without them.
            lists += [list(self.ignore_patterns), sorted(set(self.ignore_params))]
        return xxh32_intdigest(ascii([self.mode, lists]).encode())

    def ignores(self, path: tuple[str, ...]) -> bool:
        """Whether the last field of ``path`` is named in ``ignore_fields``."""
        return path[-1] in self.ignore_fields or ".".join(path) in self.ignore_fields

    @property
    def cuts(self) -> bool:
        return bool(self.ignore_patterns or self.ignore_params)

    def cut(self, text: str) -> str:
        """``text`` without the ignored parameters of its URLs, and what the patterns match."""
        if self.ignore_params:
            text = without_params(text, self.ignore_params)
        for pattern in self._patterns:
            text = pattern.sub("", text)
        return text

    @cached_property
    def _patterns(self) -> list[re.Pattern[str]]:
        return [re.compile(pattern) for pattern in self.ignore_patterns]


#: Compares everything, as it is.
BYTES = Detection(mode="body")


@lru_cache(maxsize=256)
def compile_selector(selector: str, *, html: bool) -> etree.XPath:
    """Compile ``selector`` as CSS if it is CSS, and else as XPath.

    Bare names such as ``main`` are valid in both, and only as CSS do they search the whole page.
    """
    try:
        path = (HTMLTranslator() if html else GenericTranslator()).css_to_xpath(selector)
    except SelectorError as error:
        # XPath would take broken CSS such as "p > 1" for arithmetic.
        if not any(sign in selector for sign in ("/", "@", "(", "::")):
            raise ValueError(f"{selector!r} is not a valid CSS selector: {error}") from None
        path = selector
    try:
        compiled = etree.XPath(path, namespaces=_NAMESPACES)
        compiled(etree.Element("html"))  # Unknown functions and prefixes show only when run.
    except (etree.XPathError, ValueError) as error:
        raise ValueError(f"{selector!r} is neither valid CSS nor valid XPath: {error}") from None
    return compiled
