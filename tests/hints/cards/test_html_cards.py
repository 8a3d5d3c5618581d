import random
import string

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


def grid(entry, count=4, container='<div class="products">{}</div>'):
    entries = (entry(n).replace("URL", f"/p/{n}") for n in range(count))
    cards = cards_of(CHROME.format(container.format("".join(entries))), paths(range(count)))
    return [cards[path][0] for path in paths(range(count))]


def changed(one, other):
    return {
        name for name in one.parts | other.parts if one.parts.get(name) != other.parts.get(name)
    }


def test_the_last_row_of_a_grid_may_hold_one_card():
    def cell(n):
        opening = '</div><div class="row">' if n == 3 else ""
        return f'{opening}<div class="cell"><h3><a href="URL">Mug</a></h3><p>€5</p></div>'

    cards = grid(cell, container='<div class="row">{}</div>')
    assert cards[3] == cards[0]


def test_a_table_may_be_a_grid():
    def cell(n):
        return f'{"</tr><tr>" * (n == 2)}<td><a href="URL">Mug</a> €{n}</td>'

    cards = grid(cell, count=3, container="<table><tr>{}</tr></table>")
    assert [card.parts["€#"] for card in cards] == ["€0", "€1", "€2"]
    assert len({card.kind for card in cards}) == 1


def test_a_line_may_have_text_before_its_link():
    cards = grid(lambda n: f'<br>€{n} <a href="URL">Mug</a>', container="<pre>{}<br></pre>")
    assert [card.parts["€#"] for card in cards] == ["€0", "€1", "€2", "€3"]


def test_the_kind_ignores_classes_that_vary():
    extras = ["odd first", "even sale", "post-12 x9f3k", "outofstock last"]
    cards = grid(lambda n: f'<div class="{extras[n]} product"><a href="URL">Mug</a> €5</div>')
    assert {card.kind for card in cards} == {"div.products > div.product"}


def test_a_url_has_a_card_in_each_list_up_to_three():
    links = '<li><a href="/p/0">Mug</a></li><li><a href="/p/1">Jug</a></li>'
    lists = "".join(f'<ul class="{name}">{links}</ul>' for name in ["a", "a", "b", "c", "d"])
    cards = cards_of(CHROME.format(lists), paths([0, 1]))
    assert [card.kind for card in cards["/p/0"]] == ["ul.a > li", "ul.b > li", "ul.c > li"]


def test_a_teaser_in_a_sidebar_has_its_own_kind():
    html = page("grid", range(3))
    teaser = '<aside><ul class="products"><li><a href="/p/1">Bucket</a></li></ul></aside><footer>'
    cards = cards_of(html.replace("<footer>", teaser), paths(range(3)))
    assert [card.kind for card in cards["/p/1"]] == ["ul.products > li", "aside ul.products > li"]


@pytest.mark.parametrize(
    ("text", "part"),
    [
        ("€{price}.99 · {noise} people viewing", "p €#"),
        ("{noise} minutes ago {price},50 € {word}", "p #€"),
        ("{word} bought {noise} for USD {price}", "p USD#"),
        ("<b>{word}</b> 1 {price}0,00 € {noise} {word}", "p #€"),
        ("价格{price}元 {noise}人", "p #元"),
        ("{word} {price}.50 ({noise})", "p #.#"),
        ("Save €{noise}, now €{price}", "p €#"),
    ],
)
def test_a_price_is_parted_from_the_noise_in_its_text(text, part):
    values = [(12, 3, "Ann"), (12, 47, "Bo"), (15, 3, "Ann")]

    def entry(n):
        price, noise, word = values[n]
        said = text.format(price=price, noise=noise, word=word)
        return f'<div><a href="URL">Mug</a><p>{said}</p></div>'

    plain, noisy, repriced = grid(entry, count=3)
    assert changed(plain, repriced) == {part}
    assert part not in changed(plain, noisy)


@pytest.mark.parametrize(
    "alphabet", ["0123456789abcdef", string.ascii_lowercase, string.ascii_letters]
)
def test_random_markup_gives_no_new_names(alphabet):
    rng = random.Random(1)

    def entry(_):
        a, b, c, d, e = ("".join(rng.choices(alphabet, k=8)) for _ in range(5))
        badge = "<span>Hot</span>" * rng.randrange(2)
        return (
            f'<div class="{a} card" id="{b}"><h3 class="{c}"><a href="URL">Mug</a></h3>{badge}'
            f'<span class="{d} price" data-token="{e}">€5</span><i>{e} saw it 3 days ago</i></div>'
        )

    cards = [card for _ in range(10) for card in grid(entry, count=8)]
    assert {card.kind for card in cards} == {"div.products > div.card"}
    assert all(card.parts["span.price €#"] == "€5" for card in cards)
    assert len({name for card in cards for name in card.parts}) < 15


def test_attributes_that_carry_data_are_parts():
    card, *_ = grid(
        lambda _: (
            """<div data-item='{"price": 5.10, "url": "URL"}' data-v-7ba5bd90="">"""
            '<a href="URL"><img src="/a.jpg" alt="Mug"></a><time datetime="2024-01-02"></time>'
            '<meta itemprop="price" content="5.10"><p class="stock out-of-stock">\n Ask\n us </p>'
            "<button disabled></button><script>noise()</script><style>p {}</style><!-- x --></div>"
        )
    )
    assert card.parts == {
        "@data-item.price": "5.10",
        "img@src": "/a.jpg",
        "img@alt": "Mug",
        "time@datetime": "2024-01-02",
        "meta[price]@content": "5.10",
        "p.stock@state": "out-of-stock",
        "p.stock": "Ask us",
        "button@disabled": "disabled",
    }


def test_overflow_is_folded_and_the_price_is_kept():
    names = [a + b for a in "aeiou" for b in string.ascii_lowercase]

    def entry(n):
        fields = "".join(f'<p class="{name}">{n if name == "uz" else "x"}</p>' for name in names)
        return f'<div><a href="URL">Mug</a>{fields}<b>€5</b></div>'

    one, other = grid(entry, count=2)
    assert len(one.parts) == 48
    assert one.parts["b €#"] == "€5"
    assert changed(one, other) == {"(rest)"}


def test_a_card_without_text_has_no_parts():
    assert [card.parts for card in grid(lambda _: '<div><a href="URL"></a></div>')] == [{}] * 4


@pytest.mark.parametrize(
    ("href", "path"),
    [
        ("{}", "/shop/{}"),
        ("../x/./{}", "/x/{}"),
        ("//SHOP.test/{}", "/{}"),
        ("https://shop.test/{}#top", "/{}#reviews"),
        (" /caf\xe9 {} ", "/caf%C3%A9%20{}"),
        ("?id={}", "/shop/?id={}"),
        ("/p?b=1&amp;id={}", "/p?id={}&b=1&lang=en"),
        ("/p/{}?utm_source=list", "/p/{}/"),
        ("/p/mug-{}.html", "/api/products/{}"),
        ("javascript:show({})", "/api?id={}"),
    ],
)
def test_links_are_matched_to_the_spiders_urls(href, path):
    entries = "".join(f'<li><a href="{href.format(n)}">Mug</a> €{n}</li>' for n in (7, 8, 9))
    html = f'<html><head><base href="/shop/"></head><body><ul>{entries}</ul></body></html>'
    cards = cards_of(html, [path.format(n) for n in (7, 8, 9)] + ["/list?page=8"])
    assert {url: card.parts["€#"] for url, [card] in cards.items()} == {
        path.format(n): f"€{n}" for n in (7, 8, 9)
    }


def test_bare_menus_and_sidebars_have_other_kinds_than_a_bare_list():
    def entries(text):
        return "".join(f'<li><a href="/p/{n}">Mug</a>{text}</li>' for n in (1, 2))

    html = f'<ul>{entries("")}</ul><div id="sidebar"><ul>{entries("€5")}</ul></div>'
    cards = cards_of(f"<html><body>{html}<ul>{entries('€5')}</ul>", paths([1, 2]))["/p/1"]
    assert [card.kind for card in cards] == ["ul > li > a", "div#sidebar ul > li", "ul > li"]


@pytest.mark.parametrize(("tag", "other"), [("li", "/p/maker{}"), ("div", "/p/{}/reviews")])
def test_a_second_bare_link_does_not_split_an_entry(tag, other):
    entries = "".join(
        f'<{tag}><a href="/p/{n}">Mug</a> <a href="{other.format(n)}">More</a> €{n}</{tag}>'
        for n in range(3)
    )
    cards = cards_of(CHROME.format(entries), paths(range(3)) + [other.format(n) for n in range(3)])
    assert [cards[path][0].parts["€#"] for path in paths(range(3))] == ["€0", "€1", "€2"]
