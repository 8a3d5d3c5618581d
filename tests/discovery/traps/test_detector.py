"""Simulated crawls of generated sites. A site maps a path to its text, items and links."""

import calendar
import json
from collections import Counter, deque
from datetime import UTC, date, datetime, timedelta
from itertools import count
from urllib.parse import parse_qsl, urlencode, urlsplit

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from scrapy_fedfresh.discovery.recent import digest
from scrapy_fedfresh.discovery.traps.detector import PROBE_INTERVAL_S, Traps
from scrapy_fedfresh.errors import StateError

HOST = "https://example.org"
TODAY = date(2026, 6, 15)
NOW = datetime(2026, 6, 15, tzinfo=UTC).timestamp()
THIS_MONTH = 2026 * 12 + 5


class Crawl:
    def __init__(self, site, start, depth_first=False, sees_first=False):
        self.site, self.depth_first, self.sees_first = site, depth_first, sees_first
        self.traps = Traps()
        self.queue = deque([start])
        self.known = {start}
        self.fetched, self.items, self.reasons = [], set(), Counter()

    def run(self, budget=8000, now=NOW):
        while self.queue and budget:
            path = self.queue.pop() if self.depth_first else self.queue.popleft()
            if self.fetched and not self.admits(path, "", now):
                self.known.remove(path)
                continue
            budget -= 1
            text, items, links = self.site(path)
            self.fetched.append(path)
            self.items.update(items)
            if not self.sees_first:
                self.follow(path, links, now)
            if self.traps.watches(HOST + path):
                self.traps.see(HOST + path, text, [digest(item) for item in items], len(links))
            if self.sees_first:
                self.follow(path, links, now)
        return self

    def follow(self, path, links, now):
        for link in links:
            if link not in self.known and self.admits(link, HOST + path, now):
                self.known.add(link)
                self.queue.append(link)

    def admits(self, path, parent_url, now):
        reason = self.traps.judge(HOST + path, parent_url, now).reason
        if reason:
            self.reasons[reason] += 1
        return reason is None


@pytest.fixture(params=[(False, False), (True, False), (False, True)], ids=str)
def crawl(request):
    return lambda site, start: Crawl(site, start, *request.param).run()


def token(number):
    return f"{digest(str(number)):014x}a1{digest(str(-number)):014x}"


def query(path):
    return dict(parse_qsl(urlsplit(path).query))


def months(form, content=lambda path, month: ("No events", [])):
    numbers = {}

    def link(month):
        year, number = month // 12, month % 12 + 1
        path = form.format(y=year, m=number, name=calendar.month_name[number].lower())
        numbers[path] = month
        return path

    def site(path):
        month = numbers[path]
        grid = calendar.month(month // 12, month % 12 + 1)
        text, items = content(path, month)
        return f"{grid} {text}", items, [link(month - 1), link(month + 1)]

    return site, link(THIS_MONTH)


def shop(form):
    """Fifty products, and a new session id on every response."""
    visits = count(1)

    def site(path):
        number = int(path.split("/")[2].split("?")[0].split(";")[0] or 0)
        sid = token(next(visits))
        links = [form.format(n=n % 50, sid=sid) for n in (0, number + 1, number + 7)]
        return f"Product {number}", [f"product {number}"], links

    return site


@pytest.mark.parametrize(
    "form",
    [
        "/x/{y}/{m:02}",
        "/events/{y}/{m}/",
        "/x/{y}/{name}",
        "/x?year={y}&month={m}",
        "/x?date={y}{m:02}01",
        "/x?when={y}-{m:02}",
    ],
)
def test_an_empty_calendar_is_cut_in_both_directions(crawl, form):
    done = crawl(*months(form))
    assert len(done.fetched) < 100
    assert set(done.reasons) == {"calendar"}


def test_a_calendar_whose_pages_yield_items_is_cut_only_after_hundreds(crawl):
    done = crawl(*months("/x/{y}/{m:02}", lambda path, month: ("No events", [path])))
    assert 400 < len(done.fetched) < 1100


def test_a_calendar_that_never_repeats_stops_ten_years_ahead(crawl):
    done = crawl(*months("/x/{y}/{m:02}", lambda path, month: (token(month), [])))
    assert not done.queue
    assert max(done.fetched).startswith("/x/2036/")


def test_empty_days_are_cut_but_not_those_of_a_month_with_an_event(crawl):
    event = date(2027, 9, 20)

    def site(path):
        parts = [int(part) for part in path.split("/")[2:]]
        if len(parts) == 3:
            day = date(*parts)
            return (
                ("Fair", ["fair"], []) if day == event else (f"{day:%A %d %B %Y} Nothing", [], [])
            )
        first = date(*parts, 1)
        days = [f"{path}/{day:02}" for day in range(1, 29)]
        text = calendar.month(*parts) + ("Fair" if first == event.replace(day=1) else "")
        return text, [], [*days, f"/cal/{first + timedelta(31):%Y/%m}"]

    done = crawl(site, "/cal/2026/06")
    assert done.items == {"fair"}
    assert len(done.fetched) < 500


def test_an_archive_with_long_silences_is_read_to_its_first_post(crawl):
    posts = {TODAY - timedelta(days) for days in (3, 9, 20, 200, 201, 500, 800)}

    def site(path):
        day = date.fromisoformat(path[6:])
        items = [token(day.toordinal())] if day in posts else []
        links = [f"/blog/{day + timedelta(step)}" for step in (-1, 1)]
        return f"Posts of {day:%B %d, %Y} {items}", items, links

    done = crawl(site, f"/blog/{TODAY}")
    assert len(done.items) == len(posts)
    assert len(done.fetched) < 1400


@pytest.mark.parametrize(
    "form",
    [
        "/p/{n}?PHPSESSID={sid}",
        "/p/{n};jsessionid={sid}",
        "/p/{n}?sessionid={sid}",
        "/p/{n}?zz={sid}",
    ],
)
def test_session_ids_cost_few_fetches_and_no_page(crawl, form):
    done = crawl(shop(form), "/p/0")
    assert len(done.items) == 50
    assert len(done.fetched) < 80
    assert "session_id" in done.reasons


def test_a_url_that_is_never_fetched_does_not_keep_its_page_out():
    traps = Traps()
    first, second = (f"{HOST}/a?PHPSESSID={token(n)}" for n in (1, 2))
    assert traps.judge(first, HOST, NOW).reason is None
    assert traps.judge(second, HOST, NOW).reason == "session_id"
    assert traps.judge(first, "", NOW).reason is None
    assert traps.judge(second, HOST, NOW + 86_400).reason is None


def test_facets_are_cut_once_they_only_reshuffle_known_items(crawl):
    def site(path):
        chosen = query(path)
        items = [f"item {n}" for n in range(60) if digest(f"{n}{path}") % 4 == 0]
        links = [
            "/shop?" + urlencode(sorted({**chosen, name: value}.items()))
            for name in ("brand", "colour", "fit", "price", "sort", "style", "use")
            for value in "abc"
        ]
        return " ".join(items), items, links

    done = crawl(site, "/shop")
    assert len(done.items) == 60
    assert len(done.fetched) < 600  # of 16,384
    assert set(done.reasons) == {"endless_parameters"}


@pytest.mark.parametrize("past_the_end", [("No results on page {}", []), ("Item 99", ["99"])])
def test_pagination_is_followed_to_its_end_and_little_further(crawl, past_the_end):
    def site(path):
        page = int(query(path)["page"])
        text, items = (f"Item {page}", [str(page)]) if page < 100 else past_the_end
        return text.format(page), items, [f"/list?page={page + 1}"]

    done = crawl(site, "/list?page=0")
    assert len(done.items) == 100
    assert len(done.fetched) < 150


@pytest.mark.parametrize(
    ("links", "reason"),
    [
        (lambda path: [path + "docs/", path + "help/"], "repeating_path"),
        (lambda path: [path + ("&" if "?" in path else "?") + "lang=en"], "endless_parameters"),
        (lambda path: [f"/?x={token(digest(path) + n)}" for n in (1, 2)], "endless_parameters"),
        (lambda path: [path + "x" * 500], "url_too_long"),
    ],
)
def test_one_page_under_endless_urls_is_cut(crawl, links, reason):
    done = crawl(lambda path: ("Welcome", [], links(path)), "/")
    assert len(done.fetched) < 120
    assert set(done.reasons) == {reason}


FORMS = ["/p/{}", "/page/{}", "/p?id={}", "/p?sid={}", "/list?page={}", "/list?cat=a&offset={}"]
BODIES = {
    "products": lambda n: (f"Product {n}, price {n}", [f"product {n}"]),
    "tiny": lambda n: (f"page {n}", []),
    "json": lambda n: (json.dumps({"results": [n * 7]}), []),
    "scripted": lambda n: ("Loading", [f"product {n}"]),
}


@pytest.mark.parametrize("form", [*FORMS, "/p?a=1&b=2&id={}", "/l?a=1&b=2&c=3&page={}", "/p/{}/01"])
@pytest.mark.parametrize("body", BODIES)
def test_a_long_chain_of_like_pages_is_kept(form, body):
    paths = {form.format(n): n for n in range(1200)}

    def site(path):
        return *BODIES[body](paths[path]), [form.format(min(paths[path] + 1, 1199))]

    assert len(Crawl(site, form.format(0)).run().fetched) == 1200


@pytest.mark.parametrize("form", FORMS)
def test_a_tree_of_blank_pages_is_kept(crawl, form):
    paths = {form.format(n): n for n in range(1, 2048)}

    def site(path):
        return "", [], [form.format(n) for n in (2 * paths[path], 2 * paths[path] + 1) if n < 2048]

    assert len(crawl(site, form.format(1)).fetched) == 2047


@pytest.mark.parametrize("form", ["/api?cursor={}", "/api?c={}", "/talk?session_id={}", "/o/{}/x"])
def test_opaque_cursors_and_ids_are_kept(form):
    paths = {form.format(token(n)): n for n in range(1000)}

    def site(path):
        n = paths[path]
        return f"Entry {n}", [f"entry {n}"], [form.format(token(min(n + 1, 999)))]

    assert len(Crawl(site, form.format(token(0))).run().items) == 1000


def test_links_from_a_real_page_survive_a_run_of_missing_ones(crawl):
    paths = {f"/story?sid={token(n)}": n for n in range(300)}

    def site(path):
        if path == "/":
            return "Stories", [], list(paths)
        n = paths[path]
        return (f"Story {n}", [str(n)], ["/"]) if n == 150 else ("Removed", [], ["/"])

    assert len(crawl(site, "/").fetched) == 301


def test_a_cut_shape_is_probed_and_recovers():
    events = {}
    site, start = months("/x/{y}/{m:02}", lambda path, month: events.get(month, ("Nothing", [])))
    done = Crawl(site, start).run()
    last, before = max(done.fetched), len(done.fetched)
    events.update({THIS_MONTH + n: (token(n), [str(n)]) for n in range(1, 60)})

    done.follow(last, site(last)[2], NOW + 60)
    assert len(done.run(now=NOW + 60).fetched) == before
    done.follow(last, site(last)[2], NOW + PROBE_INTERVAL_S)
    assert "59" in done.run(now=NOW + PROBE_INTERVAL_S).items


def test_pages_are_suspect_before_they_are_cut():
    done = Crawl(*months("/x/{y}/{m:02}")).run(budget=40)
    assert done.traps.judge(HOST + "/x/2029/01", HOST + "/x/2028/12", NOW) == (None, True)
    assert done.traps.judge(HOST + "/about", HOST + "/x/2028/12", NOW) == (None, False)


@pytest.mark.parametrize(
    "make", [lambda: months("/x/{y}/{m:02}"), lambda: (shop("/p/{n}?zz={sid}"), "/p/0")]
)
def test_short_runs_add_up(make):
    done, stored = Crawl(*make()), None
    for _ in range(60):
        done.traps = Traps(stored)
        if done.run(budget=2).traps.changed:
            stored = done.traps.dump()
    assert done.fetched == Crawl(*make()).run().fetched


def test_products_named_only_by_a_long_number_are_kept():
    def site(path):
        ean = int(query(path)["ean"])
        return f"Product {ean}", [str(ean)], [f"/p?ean={min(ean + 1, 10**12 + 999)}"]

    assert len(Crawl(site, f"/p?ean={10**12}").run().items) == 1000


def test_ordinary_pages_are_not_watched():
    paths = ["/", "/p/17", "/p/2031", "/blog/a-post", "/a/b/c/d/e.html"]
    assert not any(Traps().watches(HOST + path) for path in paths)


@pytest.mark.parametrize("stored", [b"", b"[]", b"\xff", b'{"format":1}', b'{"format":"1"}'])
def test_damaged_state_is_refused(stored):
    with pytest.raises(StateError, match="corrupt"):
        Traps(stored)


def test_newer_state_is_refused():
    with pytest.raises(StateError, match="Upgrade"):
        Traps(b'{"format":2}')


PIECES = [*"/?&;=#%-²٣\ud800", "2026", "05", "may", "year=", "&m=", "&d=", "cal/", "sid=", "page"]


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.tuples(st.lists(st.sampled_from(PIECES)).map("".join), st.text()), max_size=9))
def test_any_url_is_admitted_at_first_and_state_survives_a_dump(pages):
    traps = Traps()
    for path, text in pages:
        assert Traps().judge(HOST + path, HOST, NOW).reason is None
        traps.judge(HOST + path, HOST, NOW)
        traps.see(HOST + path, text, [len(text)], 1)
    assert Traps(traps.dump()).dump() == traps.dump()


def searches(text, items):
    def site(path):
        number = int(path.partition("=")[2])
        return text(number), items(path), [f"/find?q={3 * number + n}" for n in (1, 2, 3)]

    return site


@pytest.mark.parametrize(
    ("text", "items", "most"),
    [
        (lambda number: "Nothing found", lambda path: [], 150),
        (lambda number: f"Nothing found for {number}", lambda path: [], 450),
        (lambda number: "Nothing found", lambda path: [path], 850),
    ],
    ids=["repeats", "echoes", "items hold the URL"],
)
def test_one_parameter_that_feeds_itself_is_cut(crawl, text, items, most):
    done = crawl(searches(text, items), "/find?q=0")
    assert len(done.fetched) < most
    assert set(done.reasons) == {"endless_parameters"}


def test_one_that_echoes_with_new_items_is_only_suspected():
    done = Crawl(searches("Results for {}".format, lambda path: [path]), "/find?q=0").run(600)
    assert (len(done.fetched), done.reasons) == (600, {})
    assert done.traps.judge(f"{HOST}/find?q=9999", f"{HOST}/find?q=9", NOW).suspect
    assert not done.traps.judge(f"{HOST}/find?q=9999", f"{HOST}/", NOW).suspect
