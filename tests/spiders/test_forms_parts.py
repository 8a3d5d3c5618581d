"""FormSpider's rules for forms, results and queries, without a crawl."""

from itertools import product
from random import Random

import pytest
from scrapy.http import HtmlResponse

from scrapy_fedfresh.spiders.forms.memory import memory_path
from scrapy_fedfresh.spiders.forms.queries import History, Planner, Query, smallest_cover
from scrapy_fedfresh.spiders.forms.results import NONSENSE, Frame, ResultsPage
from scrapy_fedfresh.spiders.forms.search_forms import search_forms
from scrapy_fedfresh.spiders.forms.words import words

SITE = "http://site.example"
SELECT = '<select name="{}"><option>a<option>b</select>'


def response(body, path="/", encoding="utf-8"):
    return HtmlResponse(SITE + path, body=f"<html><body>{body}</body></html>", encoding=encoding)


def read(body, frame="", path="/find?q=oak", word="oak"):
    frame = Frame(response(frame, f"/find?q={NONSENSE}"))
    return ResultsPage(response(body, path), frame, word, ["q"], lambda url: url.startswith(SITE))


def paths(page):
    return [url.removeprefix(SITE) for url in page.results()]


def listed(*targets, kind="hits"):
    entries = (f'<li><a href="{target}">The page {target}</a></li>' for target in targets)
    return f'<ul class="{kind}">{"".join(entries)}</ul>'


@pytest.mark.parametrize(
    "form",
    [
        '<form><input name="s"></form>',
        '<form><input type="search" name="x" placeholder="Find a contact"></form>',
        '<form role="search" method="post"><input name="x"></form>',
        '<form action="/recherche"><input name="mot"><input type="hidden" name="lang"></form>',
        '<form action="/a" method="post"><input name="x"><button>検索</button></form>',
        '<form action="/a"><input name="x"><input type="submit" value="Найти"></form>',
        f'<form action="/results">{SELECT.format("region")}</form>',
    ],
)
def test_search_forms_are_found(form):
    assert len(list(search_forms(response(form)))) == 1


@pytest.mark.parametrize(
    "form",
    [
        '<form><input name="x"><button>OK</button></form>',
        '<form action="/research"><input name="x"></form>',
        '<form method="post"><input name="q"></form>',
        '<form action="/search"><input name="q"><input type="password" name="p"></form>',
        '<form action="/search"><input name="q"><textarea name="t"></textarea></form>',
        '<form action="/search"><input name="user_email"></form>',
        '<form action="/search/save" method="post"><input name="q"></form>',
        '<form action="/basket/add/3"><input name="q"></form>',
        '<form class="search-form"><input name="x"><button>Subscribe</button></form>',
        '<form><input name="q"><input type="hidden" name="action" value="delete"></form>',
        f'<form action="/search">{SELECT.format("language")}</form>',
        f"<form>{SELECT.format('theme')}</form>",
        '<form action="http://[bad/search"><input name="q"></form>',
        '<form action="javascript:search()"><input name="q"></form>',
    ],
)
def test_other_forms_are_left_alone(form):
    assert not list(search_forms(response(form)))


def test_a_form_is_filled_in_the_encoding_of_its_page():
    html = '<form action="/s"><input type="hidden" name="in" value="all"><input name="q"></form>'
    [form] = search_forms(response(html, encoding="cp1251"))
    assert form.request(Query("дуб")).url == f"{SITE}/s?in=all&q=%E4%F3%E1"


def test_words_in_several_scripts():
    assert list(words("東京都 Straße, 42 of हिन्दी")) == ["東京", "京都", "straße", "हिन्दी"]


def test_a_page_in_the_menu_is_a_result_only_where_it_is_among_the_results():
    menu = listed("/a", "/b", "/c", kind="top")
    assert paths(read(menu + listed("/b", "/d").replace("The", "Oak"), menu)) == ["/b", "/d"]


def test_a_box_of_random_pages_is_no_result():
    frame = listed("/a", "/b", "/c", kind="box")
    box = listed("/d", "/e", "/f", kind="box")
    assert paths(read(box, frame)) == []
    assert paths(read(box + listed("/g"), frame)) == ["/g"]


def test_a_start_page_that_shows_results_hides_none():
    frame = Frame(response(listed("/help", kind="top") + listed("/a", "/b")), is_sure=False)
    body = response(listed("/help", kind="top") + listed("/a", "/c"), "/?kind=1")
    assert paths(ResultsPage(body, frame, "", ["kind"], bool)) == ["/a", "/c"]


def test_links_that_repeat_or_change_the_query_are_no_results():
    offer = '<p><a href="/new?title={}">Create this page</a></p>'
    body = offer.format("Oak") + listed("/find?q=oaks", "/find?q=oak&sort=date")
    assert paths(read(body, offer.format(NONSENSE.title()))) == []


def test_titles_are_taken_from_entries_with_other_links():
    entry = """<div class="{0}"><h2><a href="/{0}?hl=oak#top">Elm</a></h2>
    <p><a href="/by/{0}">An author with a long name</a> <a href="/in/{0}">Trees</a></p></div>"""
    aside = f"<aside><h2>{listed('/x', '/y', '/z')}</h2></aside>"
    assert paths(read(entry.format("odd") + entry.format("even") + aside)) == ["/odd", "/even"]


@pytest.mark.parametrize(
    ("path", "number", "links", "expected"),
    [
        ("/find?q=oak", 1, {"/find?q=oak&sort=1": "Date", "/find?q=oak&n=2": "2"}, 1),
        ("/find?q=oak", 1, {"/find?q=oak&offset=0": "50", "/find?q=oak&offset=20": "次"}, 1),
        ("/find?q=oak", 1, {"/find?q=oak&page=1": "Erste", "/find?q=oak&page=2": "Mehr"}, 1),
        ("/find?q=oak", 1, {"/find?q=oak&page=9": "»", "/find?q=oak&page=2": "Mehr"}, 1),
        ("/page/2/?q=oak", 2, {"/?q=oak": "Neuere", "/page/3/?q=oak": "Ältere"}, 1),
        ("/find?q=oak", 1, {"/find?q=oak&after=x7": "Suite ›"}, 0),
        ("/find?q=oak", 1, {"/find?q=elm&page=2": "Elms", "/book/2": "2"}, None),
        ("/find?q=oak&page=2", 2, {"/find?q=oak&page=1": "1", "/book/3": "Read ›"}, None),
    ],
)
def test_the_next_page(path, number, links, expected):
    body = "".join(f'<a href="{url}">{text}</a>' for url, text in links.items())
    url = None if expected is None else SITE + list(links)[expected]
    assert read(body, path=path).next_page(number) == url


def test_each_set_of_arguments_has_its_own_memory(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    path = memory_path("a/b", {"x": "1", "_job": "7"})
    assert path == memory_path("a/b", {"x": "1"}) != memory_path("a/b", {"x": "2"})
    assert path.parent.name == "forms"


@pytest.mark.parametrize("seed", range(20))
def test_a_cover_has_all_results_and_no_idle_query(seed):
    random = Random(seed)
    results = {Query(str(n)): set(random.sample(range(40), random.randrange(9))) for n in range(30)}
    covered = set()
    for query in smallest_cover(results):
        assert len(results[query] - covered) == max(len(r - covered) for r in results.values()) > 0
        covered |= results[query]
    assert covered == set().union(*results.values())


@pytest.mark.parametrize("seed", range(3))
def test_the_planner_gets_past_a_cap_sooner_than_frequent_words(seed):
    random, vocabulary = Random(seed), list(map("".join, product("abcdefghijklmn", repeat=3)))
    weights = [1 / rank for rank, _ in enumerate(vocabulary, 1)]
    pages = {str(n): random.choices(vocabulary, weights, k=80) for n in range(300)}

    def search(word):
        return [url for url, text in pages.items() if word in text][:20]

    planner = Planner(History(), {}, takes_words=True, patience=15, probes=2)
    planner.vocabulary.hint(vocabulary[:1])
    found, frequent, baseline = set(), set(), iter(vocabulary)
    while len(found) < 285:
        query = planner.next_query()
        results = search(query.word)
        planner.add_results(query, results)
        planner.finish(query)
        found.update(results)
        for url in results:
            planner.vocabulary.learn_page(url, [" ".join(pages[url])])
        frequent.update(search(next(baseline)))
    assert len(frequent) < 285
