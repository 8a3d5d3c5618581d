"""FormSpider's crawls of a library whose books no link leads to."""

import json
from random import Random
from urllib.parse import parse_qsl, urlencode, urlsplit

import pytest

from tests.harness.site import Reply

SPIDER = """
from scrapy_fedfresh.spiders.forms import FormSpider

class Books(FormSpider):
    name = "shop"
    start_urls = [SITE + "/"]
"""
BOX = '<form action="/suche"><input name="wort"></form>'
OTHER_FORMS = """
<form action="/login" method="post"><input name="name"><input type="password" name="p"></form>
<form action="/news"><input name="adresse"><button>Abonnieren</button></form>
<form action="/i18n"><select name="l"><option>de<option>en</select></form>
"""
MENU = '<div><a href="/impressum">Impressum und Datenschutz</a> <a href="/buch/0">Neu</a></div>'
WORDS = [
    f"{first}{second}"
    for first in ("grün", "blau", "fern", "hoch", "alt")
    for second in ("wald", "berg", "see", "tal", "feld")
]


class Library:
    """Shows the first `cap` matches, five to a page."""

    def __init__(self, site, count=30, cap=10, form=BOX):
        self.site, self.cap, self.form, self.books = site, cap, form, {}
        site.route("/", lambda hit: self.page("<p>Willkommen im Grünwald am Blausee</p>"))
        site.route("/suche", self.search)
        for number in range(count):
            self.add(number)

    def add(self, number):
        title = self.books[number] = " ".join(Random(number).sample(WORDS, 4))
        self.site.page(f"/buch/{number}", f"<title>{title}</title><p>{title}</p>")

    def matches(self, asked):
        return [n for n, title in self.books.items() if asked["wort"] in title.split()]

    def search(self, hit):
        asked = dict(parse_qsl(hit.body.decode() or urlsplit(hit.path).query, True))
        start, matches = int(asked.get("ab", 0)), self.matches(asked)[: self.cap]
        entries = [f'<li><a href="/buch/{n}">{self.books[n]}</a></li>' for n in matches]
        link = f'<a href="/suche?{urlencode(asked | {"ab": start + 5})}">Weiter »</a>'
        more = link if entries[start + 5 :] else ""
        return self.page(f"<ol>{''.join(entries[start : start + 5])}</ol>{more}")

    def page(self, content):
        return Reply(f"<body>{MENU}{OTHER_FORMS}{self.form}{content}</body>")

    @property
    def urls(self):
        return {f"{self.site.url}/buch/{number}" for number in self.books}


@pytest.fixture(autouse=True)
def _keyed(project):
    project.settings |= {"FEDFRESH_ITEM_KEY": ["url"]}


def urls(run):
    return {item["url"] for item in run.items}


def searches(run):
    return [path for path in run.paths if path.startswith("/suche") and "ab=" not in path]


def removed(run):
    return run.stats.get("fedfresh/items/removed", 0)


def memory_file(project):
    [path] = (project.path / ".scrapy/forms").iterdir()
    return path


@pytest.mark.parametrize("way", [pytest.param("crawl", marks=pytest.mark.core), "stock"])
def test_it_reaches_every_page_and_later_asks_less(site, project, way):
    library = Library(site)
    first = getattr(project, way)(SPIDER, {"DEPTH_LIMIT": 4})
    assert urls(first) == library.urls
    assert {"url": f"{site.url}/buch/3", "title": library.books[3]} in first.items
    assert {urlsplit(path).path.split("/")[1] for path in first.paths} == {
        *("", "robots.txt", "suche", "buch")
    }

    library.cap = 40
    library.add(30)
    library.books[30] = " ".join(WORDS)
    second = getattr(project, way)(SPIDER)
    assert urls(second) == (library.urls if way == "stock" else {f"{site.url}/buch/30"})
    assert len(searches(second)) < len(searches(first)) * 0.7


def test_a_page_goes_when_it_is_deleted_and_not_when_results_shift(site, project):
    library = Library(site, count=12)
    project.crawl(SPIDER)
    library.cap = 1
    del library.books[5]
    site.page("/buch/5", status=410)
    runs = [project.crawl(SPIDER), project.crawl(SPIDER)]
    assert list(map(removed, runs)) == [1, 0]
    assert set(json.loads(memory_file(project).read_text())["pages"]) >= library.urls


def test_runs_that_the_budget_cuts_short_add_up_and_lose_nothing(site, project):
    library = Library(site, count=20)
    project.settings = {"FEDFRESH_ITEM_KEY": ["url"]}
    runs = []
    for project.days_ahead, budget in enumerate([18, 500, 6]):
        runs.append(project.crawl(SPIDER, {"FEDFRESH_BUDGET": f"{budget}/day"}))
        assert len([path for path in runs[-1].paths if path != "/robots.txt"]) <= budget
    assert urls(runs[0]) < urls(runs[0]) | urls(runs[1]) == library.urls
    assert not any(map(removed, runs))
    assert set(json.loads(memory_file(project).read_text())["pages"]) == library.urls


def test_a_damaged_memory_means_a_fresh_exploration(site, project):
    Library(site, count=12)
    project.crawl(SPIDER)
    memory_file(project).write_text('{"pages": {"file:///a": 0}, "forms": {}}')
    run = project.crawl(SPIDER)
    assert len(run.lines("WARNING", "explored afresh")) == 1
    assert (run.stats["formspider/new_pages"], removed(run)) == (12, 0)


@pytest.mark.parametrize("way", ["crawl", "stock"])
def test_options_are_combined_in_a_post_form(site, project, way):
    form = """<form action="/suche" method="post">
    <select name="fach"><option value="">Alle<option>0<option>1<option>2</select>
    <input type="radio" name="band" value="0" checked><input type="radio" name="band" value="1">
    </form>"""
    library = Library(site, count=18, cap=3, form=form)
    library.matches = lambda asked: [
        n
        for n in library.books
        if asked["fach"] in ("", str(n % 3)) and asked["band"] == str(n % 2)
    ]
    run = getattr(project, way)(SPIDER)
    assert urls(run) == library.urls
    assert {hit.path for hit in run.hits if hit.method == "POST"} == {"/suche"}


@pytest.mark.parametrize("way", ["crawl", "stock"])
def test_redirects_and_errors_do_not_end_the_search(site, project, way):
    library = Library(site, count=12)

    def search(hit):
        matches = library.matches(dict(parse_qsl(urlsplit(hit.path).query, True)))
        if hit.path.endswith("="):
            return Reply(status=302, headers={"Location": "/"})
        if len(matches) == 1:
            return Reply(status=302, headers={"Location": f"/buch/{matches[0]}"})
        reply = library.search(hit)
        reply.status = 200 if matches else 404
        return reply

    site.route("/suche", search)
    assert urls(getattr(project, way)(SPIDER)) == library.urls


def test_parse_gets_the_pages_and_a_link_leads_to_the_form(site, project):
    library = Library(site, count=8)
    site.page("/", '<a href="/katalog">Suche</a>')
    site.route("/katalog", lambda hit: library.page(" ".join(WORDS)))
    spider = f"""{SPIDER}
    async def parse(self, response):
        return [{{"url": response.url, "text": response.css("p::text").get()}}]
    """
    assert {item["text"] for item in project.stock(spider).items} == set(library.books.values())


@pytest.mark.parametrize("way", ["crawl", "stock"])
def test_a_site_without_a_search_form_stops_the_crawl(site, project, way):
    Library(site, form="")
    run = getattr(project, way)(SPIDER, errors=True)
    [message] = run.lines("ERROR|WARNING")
    assert message.startswith(f"No search form was found at {site.url}/")
    assert run.stats["finish_reason"] == "no_search_form"
    assert run.paths == ["/robots.txt", "/"]


def test_a_bad_argument_stops_the_crawl_with_one_message(project):
    run = project.crawl(SPIDER, args=["-a", "patience=0"], fails=True)
    [message] = run.lines("ERROR|CRITICAL")
    assert "patience must be" in message
    assert "Traceback" not in run.log


@pytest.mark.parametrize("way", ["crawl", "stock"])
def test_searches_obey_robots_txt(site, project, way):
    Library(site)
    site.page("/robots.txt", "User-agent: *\nDisallow: /suche", content_type="text/plain")
    run = getattr(project, way)(SPIDER, errors=True)
    assert run.paths == ["/robots.txt", "/"]
    assert len(run.lines("ERROR", "is not allowed")) == 1
