"""Reads a body as the kind of document that it is, and collects the cards of each URL."""

import logging
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import urljoin

from lxml import etree

from scrapy_fedfresh.change import Body
from scrapy_fedfresh.change.content import MAX_PARSED_MB
from scrapy_fedfresh.hints.cards.html_cards import html_cards
from scrapy_fedfresh.hints.cards.links import anchor_links, hidden_links
from scrapy_fedfresh.hints.cards.parts import Card, Found, json_value
from scrapy_fedfresh.hints.cards.records import (
    embedded_html,
    embedded_json,
    record_cards,
    xml_value,
)
from scrapy_fedfresh.hints.cards.targets import MAX_LINKS, Targets

logger = logging.getLogger(__name__)

MAX_CARDS_PER_URL = 3
_TOO_LARGE = etree.XPath("count(//*) > 50000")  # Reading it would hold up the event loop.


def find_cards(body: Body, base_url: str, urls: Collection[str]) -> dict[str, list[Card]]:
    """The cards that ``body`` holds for ``urls``, at most one of each kind for each URL."""
    if not 0 < len(urls) <= MAX_LINKS or not 0 < len(body.data) <= MAX_PARSED_MB * 2**20:
        return {}
    cards: dict[str, list[Card]] = {}
    try:
        for found in _found(body, base_url, urls):
            known = cards.get(found.urls[0], [])
            if len(known) < MAX_CARDS_PER_URL and all(card.kind != found.kind for card in known):
                card = Card(found.kind, found.read_parts())
                cards.update({url: [*known, card] for url in found.urls})
    except Exception:  # Parsers and the body's own callables fail in many ways.
        logger.debug("The cards of %s cannot be read", base_url, exc_info=True)
    return cards


def _found(body: Body, base_url: str, urls: Collection[str]) -> Iterator[Found]:
    match body.kind:
        case "html":
            yield from _found_in_html(body.html_root(), base_url, urls)
        case "json":
            yield from _found_in_json(json_value(body.decoded()), base_url, urls)
        case "xml":
            yield from record_cards(xml_value(body.data), Targets(base_url, urls))


def _found_in_json(document: Any, base_url: str, urls: Collection[str]) -> Iterator[Found]:
    if records := list(record_cards(document, Targets(base_url, urls))):
        yield from records
    elif markup := embedded_html(document):
        fragment = Body(markup.encode(errors="replace"), "text/html; charset=utf-8")
        yield from _found_in_html(fragment.html_root(), base_url, urls)


def _found_in_html(root: etree._Element, base_url: str, urls: Collection[str]) -> Iterator[Found]:
    """Look in anchors, then in other attributes, then in scripts, each time for the URLs left."""
    if _TOO_LARGE(root):
        return
    if (base := root.find("head/base[@href]")) is not None:
        with suppress(ValueError):
            base_url = urljoin(base_url, base.get("href", "").strip())
    targets = Targets(base_url, urls)
    links = anchor_links(root, targets)
    kinds = set()
    for found in html_cards(root, links, targets):
        kinds.add(found.kind)
        yield found
    targets = targets.without(link.address for link in links.values())
    if targets.urls:
        links = hidden_links(root, targets)
        for found in html_cards(root, links, targets):
            # One entry may stand for two pages, such as a product and its reviews.
            yield found._replace(kind=f"{found.kind} (by id)") if found.kind in kinds else found
        targets = targets.without(link.address for link in links.values())
    if targets.urls:
        yield from record_cards(embedded_json(root), targets)
