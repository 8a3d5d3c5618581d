import pytest

from scrapy_fedfresh.change import Body
from scrapy_fedfresh.hints.cards import find_cards

SITE = "http://shop.test"
CHROME = """<html><body><nav><ul><li><a href="/">Home</a></li>
<li><a href="/about">About</a></li></ul></nav>
<main><h1>Shop</h1>{}<div class="pager"><a href="/list?page=2">Next</a></div></main>
<footer>Footer</footer></body></html>"""
NAMES = ["Anvil", "Bucket", "Candle", "Drum", "Easel"]

# A container, and an entry with its number, name and price.
LAYOUTS = {
    "grid": (
        '<ul class="products">{}</ul>',
        (
            '<li class="post-{n} product"><a href="/p/{n}"><img src="/{n}.jpg"></a><h2>'
            '<a href="/p/{n}">{name}</a></h2>'
            '<a href="/brand/{n}">Acme</a><span class="price">{price}</span>'
            '<a href="/cart?add={n}">Add</a></li>'
        ),
    ),
    "columns": (
        '<div class="row">{}</div>',
        (
            '<div class="col-md-4"><div class="card"><h3><a href="p/{n}">{name}</a></h3>'
            "<p>{price}</p>"
            '<a href="/tag/a{n}">a</a> <a href="/tag/b">b</a></div></div>'
        ),
    ),
    "wrapping link": (
        '<div class="grid">{}</div>',
        '<a class="tile" href="/p/{n}#top"><b>{name}</b><i>{price}</i></a>',
    ),
    "rows": (
        "<table><tr><th>Name</th></tr>{}</table>",
        (
            '<tr><td><a href="/p/{n}">{name}</a></td><td><a href="/brand/{n}">Acme</a></td>'
            "<td>{price}</td></tr>"
        ),
    ),
    "two rows": (
        "<table>{}</table>",
        '<tr><td><a href="/p/{n}">{name}</a></td></tr><tr><td>{price}</td></tr>',
    ),
    "definitions": ("<dl>{}</dl>", '<dt><a href="/p/{n}">{name}</a></dt><dd>{price}</dd>'),
    "term first": ("<dl>{}</dl>", '<dt>{price}</dt><dd><a href="/p/{n}">{name}</a></dd>'),
    "headings": ("{}", '<h2><a href="/p/{n}">{name}</a></h2><p>{price}</p>'),
    "directory": ("<pre>{}</pre>", '<a href="./p/{n}">{name}</a>   {price}\n'),
    "data attribute": (
        '<div class="results">{}</div>',
        '<div class="hit" data-href="/p/{n}"><b>{name}</b> {price}</div>',
    ),
    "onclick": (
        "<table>{}</table>",
        "<tr onclick=\"location='/p/{n}'\"><td>{name}</td><td>{price}</td></tr>",
    ),
    "built from an id": (
        '<div class="results">{}</div>',
        '<div class="hit"><b>{name}</b> {price} <button data-id="{n}">Buy</button></div>',
    ),
}


def cards_of(html, paths, base="/list"):
    found = find_cards(Body(html.encode(), "text/html"), SITE + base, [SITE + p for p in paths])
    return {url.removeprefix(SITE): cards for url, cards in found.items()}


def page(layout, numbers):
    container, entry = LAYOUTS[layout]
    entries = (entry.format(n=n, name=NAMES[n], price=f"€{n}.99") for n in numbers)
    return CHROME.format(container.format("".join(entries)))


def paths(numbers, *, greedy=False):
    others = ["/", "/about", "/list?page=2", "/tag/b"]
    others += [
        path.format(n) for n in numbers for path in ("/brand/{}", "/cart?add={}", "/tag/a{}")
    ]
    return [f"/p/{n}" for n in numbers] + (others if greedy else [])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_card_holds_its_own_entry_and_no_other(layout):
    greedy = layout != "built from an id"
    cards = cards_of(page(layout, range(5)), paths(range(5), greedy=greedy))
    for n in range(5):
        [card] = cards[f"/p/{n}"]
        text = " ".join(card.parts.values())
        assert [name for name in NAMES if name in text] == [NAMES[n]]
        assert [value for value in card.parts.values() if "€" in value] == [f"€{n}.99"]
        assert "Next" not in text
        assert "/p/" not in text
    kinds = {path: cards[path][0].kind for path in cards}
    assert {path for path in kinds if kinds[path] == kinds["/p/0"]} == set(paths(range(5)))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("numbers", [[2], [2, 3], [4, 2], [1, 0, 2]])
def test_a_card_is_the_same_wherever_it_stands(layout, numbers):
    full = cards_of(page(layout, range(5)), paths(range(5)))
    assert cards_of(page(layout, numbers), paths(numbers))["/p/2"] == full["/p/2"]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_entries_that_the_spider_passes_over_still_end_a_card(layout):
    html = page(layout, range(5))
    assert cards_of(html, paths([0, 2, 4]))["/p/2"] == cards_of(html, paths(range(5)))["/p/2"]
