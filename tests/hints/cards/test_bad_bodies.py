import json
import logging
import random

import pytest
from lxml import etree

from scrapy_fedfresh.change import Body
from scrapy_fedfresh.change.content import MAX_PARSED_MB
from scrapy_fedfresh.hints.cards import find_cards

SITE = "http://shop.test"
URLS = [f"{SITE}/p/{n}" for n in range(6)]
LINK = '<a href="/p/1">Mug</a>'


@pytest.mark.parametrize(
    "text",
    [
        pytest.param("", id="empty"),
        pytest.param("\0\1\2\3" * 9, id="binary"),
        pytest.param('[{"url": "/p/1"', id="cut short"),
        pytest.param("<?xml version='1.0'?><a><b>", id="broken XML"),
        pytest.param("[" * 100_000 + '"/p/1"' + "]" * 100_000, id="deep JSON"),
        pytest.param("<div>" * 100_000 + LINK, id="deep HTML"),
        pytest.param("<html>" + LINK * 100_000, id="many links"),
        pytest.param("<html>" + LINK + " " * MAX_PARSED_MB * 2**20, id="large"),
    ],
)
def test_a_bad_body_has_no_cards(text):
    assert find_cards(Body(text.encode(), "text/html"), SITE, URLS) == {}


def test_a_bad_url_costs_no_other_card():
    html = f'<html><base href="http://["><ul><li><a href="//]">x</a></li><li>{LINK}</li></ul>'
    assert list(find_cards(Body(html.encode(), "text/html"), SITE, ["http://[", *URLS])) == [
        URLS[1]
    ]


def random_html(rng, depth=0):
    tag = rng.choice(["a", "a", "div", "li", "ul", "tr", "td", "dt", "dd", "dl", "h2", "br", "pre"])
    name = rng.choice(["href", "href", "data-id", "onclick", "class", "title"])
    value = rng.choice([f"/p/{rng.randrange(8)}", str(rng.randrange(8)), "", "row", "{", "../"])
    inner = "".join(random_html(rng, depth + 1) for _ in range(rng.randrange(6 - depth)))
    return f'<{tag} {name}="{value}">{inner}</{tag}>' + rng.choice(["", "€3 x", "<!-- -->"])


def random_json(rng, depth=0):
    values = [random_json(rng, depth + 1) for _ in range(rng.randrange(6 - depth))]
    if depth and not values:
        return rng.choice([f"/p/{rng.randrange(8)}", rng.randrange(8), None, True, "", "a b"])
    return rng.choice([values, {rng.choice(["id", "url", "links", "3", ""]): v for v in values}])


def test_any_body_is_read_to_its_end_and_left_as_it_was(caplog):
    caplog.set_level(logging.DEBUG, "scrapy_fedfresh.hints.cards")
    rng, total = random.Random(0), 0
    for _ in range(300):
        html = Body(f"<html><body>{random_html(rng)}".encode(), "text/html")
        root = html.html_root()
        before = etree.tostring(root)
        data = Body(json.dumps(random_json(rng)).encode(), "application/json")
        for body in (Body(html.data, "text/html", tree=lambda root=root: root), data):
            for url, cards in find_cards(body, SITE, URLS).items():
                total += 1
                assert url in URLS
                assert 1 <= len({card.kind for card in cards}) == len(cards) <= 3
                assert all(len(card.parts) <= 48 and all(card.parts) for card in cards)
        assert etree.tostring(root) == before
    assert total > 500
    assert not caplog.records
