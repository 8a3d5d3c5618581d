"""Notices a callback that downloads with a blocking call, such as ``requests.get``."""

import sys
from collections.abc import Callable
from functools import cache
from threading import get_ident
from typing import Any, TypeVar

from scrapy_fedfresh.crawl.visit import Visit

_T = TypeVar("_T")
_running: dict[int, Visit] = {}  # by thread


def call_watched(visit: Visit, call: Callable[..., _T], *args: Any) -> _T:
    """Run some of the spider's code, and note on the visit if it uses the network."""
    _listen()
    _running[get_ident()] = visit
    try:
        return call(*args)
    finally:
        _running.pop(get_ident(), None)


@cache
def _listen() -> None:
    """An audit hook cannot be removed, so a process gets only one."""
    sys.addaudithook(_hear)


def _hear(event: str, args: tuple[Any, ...]) -> None:
    if event in {"socket.connect", "http.client.send"} and (visit := _running.get(get_ident())):
        visit.trace.beyond_body = True
