"""The user's say in what counts as a change: the mode, selectors and ignored fields."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, lru_cache

from cssselect import SelectorError
from lxml import etree
from parsel.csstranslator import GenericTranslator, HTMLTranslator
from xxhash import xxh32_intdigest

MODES = ("auto", "items", "text", "body")

# The prefixes that parsel registers, so that a spider's own XPath works here too.
_NAMESPACES = {"re": "http://exslt.org/regular-expressions", "set": "http://exslt.org/sets"}


@dataclass(frozen=True)
class Detection:
    """What to compare.

    ``select`` and ``ignore`` hold CSS or XPath. ``ignore_fields`` holds field names, which
    apply at any depth, and dotted paths, which start at the item.
    """

    mode: str = "auto"
    select: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    ignore_fields: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.mode not in MODES:
            raise ValueError(f"{self.mode!r} is not a detection mode; use {', '.join(MODES)}")
        for name in ("select", "ignore", "ignore_fields"):
            given = getattr(self, name)
            object.__setattr__(self, name, (given,) if isinstance(given, str) else tuple(given))
        for selector in (*self.select, *self.ignore):
            compile_selector(selector, html=True)

    @cached_property
    def digest(self) -> int:
        """Equal for settings that compare alike, whatever the order of their lists."""
        lists = [sorted(set(names)) for names in (self.select, self.ignore, self.ignore_fields)]
        return xxh32_intdigest(ascii([self.mode, lists]).encode())

    def ignores(self, path: tuple[str, ...]) -> bool:
        """Whether the last field of ``path`` is named in ``ignore_fields``."""
        return path[-1] in self.ignore_fields or ".".join(path) in self.ignore_fields


#: Compares everything, as it is.
BYTES = Detection(mode="body", select=(), ignore=(), ignore_fields=())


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
