"""Requests whose body a browser or a rendering service produces."""

import copy
import re
from functools import lru_cache
from typing import Any

from scrapy import Request

# Plugins name their meta keys and request classes after the tool that they drive.
_TOOLS = re.compile(
    "playwright|p[uy]ppeteer|selenium|splash|nodriver|camoufox|zyte.api|scrapfly|scrapingbee|zenrows",
    re.IGNORECASE,
)
_PAGE_METHODS = "playwright_page_methods"


def is_rendered(request: Request) -> bool:
    """Ask in the downloader: Zyte API's transparent mode shows only in the download slot."""
    meta, cls = request.meta, request.__class__
    names = [key for key, value in meta.items() if value is not None and value is not False]
    return (
        any(map(_names_a_tool, names))
        or _is_of_a_tool(cls)
        or (str(meta.get("download_slot")).startswith("zyte-api@"))
    )


def has_open_page(request: Request) -> bool:
    """Say whether a request goes on in a browser tab that an earlier one has left open."""
    page = request.meta.get("playwright_page")
    return page is not None and not (hasattr(page, "is_closed") and page.is_closed())


def without_results(meta: dict[Any, Any]) -> dict[Any, Any]:
    """Return meta without what its page methods gave for the request that it was copied from."""
    methods = meta.get(_PAGE_METHODS)
    if isinstance(methods, dict):
        return meta | {_PAGE_METHODS: {name: _unused(each) for name, each in methods.items()}}
    if isinstance(methods, list | tuple):
        return meta | {_PAGE_METHODS: [_unused(each) for each in methods]}
    return meta


def _unused(method: Any) -> Any:
    if getattr(method, "result", None) is not None:
        method = copy.copy(method)
        method.result = None
    return method


@lru_cache(maxsize=1024)
def _names_a_tool(name: object) -> bool:
    return isinstance(name, str) and bool(_TOOLS.search(name))


def _is_of_a_tool(cls: type) -> bool:
    return cls is not Request and any(
        _names_a_tool(f"{base.__module__}.{base.__name__}") for base in cls.__mro__
    )
