import json

import pytest

from scrapy_fedfresh.change import Body
from scrapy_fedfresh.hints.cards import Card, find_cards

SITE = "http://shop.test"
SLUGS = {1: "anvil", 2: "bucket", 3: "candle", 4: "drum"}


def cards_of(text, paths, content_type="application/json"):
    urls = [SITE + path for path in paths]
    found = find_cards(Body(text.encode(), content_type), f"{SITE}/api/list", urls)
    return {url.removeprefix(SITE): cards for url, cards in found.items()}


def product(n):
    """Its rank and stock equal the ids of other products."""
    return {"rank": 5 - n, "stock": n % 4 + 1, "id": n, "slug": SLUGS[n], "price": n + 0.5}


# A document for some ids, the path for an id, the kind, and the name of the price.
SHAPES = {
    "id": (
        lambda ids: {"page": 2, "items": [product(n) for n in ids]},
        "/p/{n}",
        "items[]",
        "price",
    ),
    "parameter": (lambda ids: [product(n) for n in ids], "/p?id={n}&v=2", "$[]", "price"),
    "slug": (lambda ids: [product(n) for n in ids], "/p/{slug}.json", "$[]", "price"),
    "url": (
        lambda ids: [{"links": [{"href": f"/p/x{n}"}], "price": n + 0.5} for n in ids],
        "/p/x{n}",
        "$[]",
        "price",
    ),
    "keyed by id": (
        lambda ids: {"by_id": {n: {"price": n + 0.5} for n in ids}},
        "/p/{n}",
        "by_id.*",
        "price",
    ),
    "keyed by slug": (
        lambda ids: {"p": {SLUGS[n]: {"price": n + 0.5} for n in ids}},
        "/p/{slug}",
        "p.*",
        "price",
    ),
    "rows": (lambda ids: {"rows": [[n, n + 0.5] for n in ids]}, "/p/{n}", "rows[]", "[1]"),
    "edges": (
        lambda ids: {"products": {"edges": [{"cursor": "c", "node": product(n)} for n in ids]}},
        "/products/{n}",
        "products.edges[]",
        "node.price",
    ),
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("ids", [[1, 2, 3, 4], [2, 3], [3]])
def test_a_card_is_the_record_that_stands_for_its_url(shape, ids):
    document, path, kind, price = SHAPES[shape]
    paths = {path.format(n=n, slug=SLUGS[n]): n for n in ids}
    cards = cards_of(json.dumps(document(ids)), [*paths, "/api/list?page=3"])
    assert {url: (card.kind, card.parts[price]) for url, [card] in cards.items()} == {
        url: (kind, f"{n}.5") for url, n in paths.items()
    }


def test_a_brand_neither_shrinks_nor_shares_a_record():
    items = [{"url": f"/p/{n}", "brand": {"url": f"/b/{n}", "name": "Acme"}} for n in (1, 2)]
    cards = cards_of(json.dumps(items), ["/p/1", "/p/2", "/b/1", "/b/2"])
    assert cards["/p/1"] == [Card("$[]", {"brand.url": "/b/1", "brand.name": "Acme"})]
    assert cards["/b/1"] == [Card("$[].brand", {"name": "Acme"})]


def test_parts_are_named_by_path_without_ids():
    text = """[{"url": "/p/1", "price": 1.10, "new": true, "old": null, "note": "€5,  3 left",
        "sizes": [{"stock": 1}, {"stock": 0}], "seen": {"9f8e7d6c": 1}}]"""
    assert cards_of(text, ["/p/1"])["/p/1"][0].parts == {
        "price": "1.10",
        "new": "true",
        "old": "null",
        "note €#": "€5",
        "note # left": "3",
        "note": "#, # left",
        "sizes[].stock": "1 | 0",
        "seen.*": "1",
    }


@pytest.mark.parametrize(
    "script",
    [
        '<script id="__NEXT_DATA__" type="application/json">{}</script>',
        '<script type="application/ld+json">{}</script>',
        "<script>window.__STATE__ = {}; start()</script>",
    ],
)
def test_scripts_give_cards_for_urls_without_one(script):
    data = {"list": [{"item": {"url": f"/p/{n}", "price": n}} for n in (1, 2)]}
    html = (
        f'<html><body><p><a href="/p/1">Mug</a></p>{script.format(json.dumps(data))}</body></html>'
    )
    cards = cards_of(html, ["/p/1", "/p/2"], "text/html")
    assert [card.parts for card in cards["/p/1"]] == [{"a": "Mug"}]
    assert [card.parts for card in cards["/p/2"]] == [{"item.price": "2"}]


def test_markup_inside_json_is_read():
    html = "".join(f'<li><a href="/p/{n}">Mug</a> €{n}</li>' for n in (1, 2))
    cards = cards_of(json.dumps({"data": {"html": html}}), ["/p/1", "/p/2"])
    assert cards["/p/2"][0].parts == {"a": "Mug", "€#": "€2"}


@pytest.mark.parametrize("ids", [[1, 2], [2]])
@pytest.mark.parametrize("entry", ['<item id="{n}">', '<item><link href="/p/{n}"/>'])
def test_xml_lists_have_cards(ids, entry):
    items = "".join(f"{entry.format(n=n)}<price>{n}.50</price></item>" for n in ids)
    text = f'<?xml version="1.0"?><list xmlns="urn:shop">{items}</list>'
    [card] = cards_of(text, [f"/p/{n}" for n in ids], "text/xml")["/p/2"]
    assert (card.kind, card.parts["price"]) == ("item[]", "2.50")
