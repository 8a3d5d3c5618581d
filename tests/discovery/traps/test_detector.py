"""Simulated crawls of generated sites. A site maps a path to its text, items and links."""

import calendar
import json
from collections import Counter, deque
from datetime import UTC, date, datetime, timedelta
from urllib.parse import parse_qsl, urlencode, urlsplit

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from scrapy_fedfresh.dates import DAY_S
from scrapy_fedfresh.discovery.recent import digest
from scrapy_fedfresh.discovery.traps.detector import PROBES_PER_DAY, Seen, Traps
from scrapy_fedfresh.discovery.traps.shapes import may_be_endless, shape_of
from scrapy_fedfresh.discovery.traps.stored import Guesses
from scrapy_fedfresh.errors import StateError

HOST = "https://example.org"
TODAY = date(2026, 6, 15)
NOW = datetime(2026, 6, 15, tzinfo=UTC).timestamp()
THIS_MONTH = 2026 * 12 + 5


class Crawl:
    def __init__(self, site, start, depth_first=False):
        self.site, self.depth_first = site, depth_first
        self.traps = Traps(Guesses().traps)
        self.queue = deque([start])
        self.parents = {start: ""}
        self.fetched, self.items, self.reasons = [], set(), Counter()

    def run(self, budget=8000, now=NOW):
        while self.queue and budget:
            path = self.queue.pop() if self.depth_first else self.queue.popleft()
            parent = digest(self.parents[path])
            if self.traps.cuts(digest(path), HOST + path, parent, 0, now):
                self.reasons[shape_of(HOST + path)[0]] += 1
                del self.parents[path]
            else:
                budget -= 1
                self.fetched.append(path)
                self.visit(path)
        return self

    def visit(self, path):
        text, items, links = self.site(path)
        self.items.update(items)
        new = [link for link in dict.fromkeys(links) if link not in self.parents]
        self.parents |= dict.fromkeys(new, path)
        for link in new:
            waits = self.depth_first and self.traps.suspects(HOST + link)
            (self.queue.appendleft if waits else self.queue.append)(link)
        parent = digest(self.parents[path])
        if may_be_endless(HOST + path) or self.traps.is_empty(parent):
            masked = [digest(item.replace(path, "")) for item in items]
            exact = list(map(digest, items))
            page = Seen(digest(path), HOST + path, parent, lambda: text, masked, exact, len(new))
            self.traps.see(page, TODAY.year)


@pytest.fixture(params=[False, True], ids=["breadth", "depth"])
def crawl(request):
    return lambda site, start: Crawl(site, start, request.param).run()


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


def days(content, last=date.max):
    """Venues with a page for each day, which links to the next."""

    def site(path):
        venue, day = query(path)["venue"], date.fromisoformat(query(path)["date"])
        text, items, links = content(venue, (day - TODAY).days)
        links += [f"/events?venue={venue}&date={day + timedelta(1)}"] * (day < last)
        return f"{venue} {day:%A %d %B %Y} {text}", items, links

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
def test_an_empty_calendar_is_cut_in_both_directions(form):
    done = Crawl(*months(form)).run()
    assert 400 < len(done.fetched) < 600
    assert set(done.reasons) == {"calendar"}


def test_a_calendar_is_cut_though_each_page_has_an_item_with_its_url(crawl):
    done = crawl(*months("/x/{y}/{m:02}", lambda path, month: ("No events", [path])))
    assert len(done.fetched) < 900


def test_a_page_with_an_item_of_its_own_never_counts_against_its_shape():
    site = months("/x/{y}/{m:02}", lambda path, month: ("No events", [str(month)]))
    done = Crawl(*site).run(budget=2000)
    assert (len(done.items), bool(done.traps)) == (2000, False)


@pytest.mark.parametrize(("venues", "empty_days"), [(4, 5), (3, 380), (50, 40)])
def test_venues_are_followed_through_their_empty_days(crawl, venues, empty_days):
    def content(venue, day):
        return ("Fair", [venue], []) if day == empty_days else ("Nothing on", [], [])

    site = days(content, TODAY + timedelta(empty_days))
    starts = [f"/events?venue=v{n}&date={TODAY}" for n in range(venues)]
    done = crawl(lambda path: ("Venues", [], starts) if path == "/" else site(path), "/")
    assert (len(done.items), done.reasons) == (venues, {})


def test_days_that_look_alike_are_real_if_what_they_link_to_is(crawl):
    def content(venue, day):
        return "Download", [], [f"/issue/{day}"] * (day % 7 == 0)

    site = days(content, TODAY + timedelta(1399))
    done = crawl(
        lambda path: ("", [path[7:]], []) if path.startswith("/issue") else site(path),
        f"/events?venue=a&date={TODAY}",
    )
    assert len(done.items) == 200


def test_an_archive_with_long_silences_is_read_to_its_first_post(crawl):
    posts = {TODAY - timedelta(days) for days in (3, 9, 20, 200, 201, 500, 880)}

    def site(path):
        day = date.fromisoformat(path[6:])
        items = [token(day.toordinal())] if day in posts else []
        links = [f"/blog/{day + timedelta(step)}" for step in (-1, 1)]
        return f"Posts of {day:%B %d, %Y} {items}", items, links

    done = crawl(site, f"/blog/{TODAY}")
    assert len(done.items) == len(posts)
    assert not done.queue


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
    assert len(done.fetched) < 1400  # of 16,384
    assert set(done.reasons) == {"endless_parameters"}


@pytest.mark.parametrize("empty", [("No results on page {}", []), ("Item 99", ["99"])])
def test_pagination_is_followed_through_empty_pages_but_not_for_ever(crawl, empty):
    def site(path):
        page = int(query(path)["page"])
        text, items = (f"Item {page}", [str(page)]) if page < 100 or page == 450 else empty
        return text.format(page), items, [f"/list?page={page + 1}"]

    done = crawl(site, "/list?page=0")
    assert len(done.items) == 101
    assert len(done.fetched) < 900


def test_a_short_gap_in_one_list_is_crossed_though_others_are_endless():
    def site(path):
        if path == "/":
            return "Lists", [], [f"/list?of={name}&page=0" for name in "abcde"]
        name, page = query(path)["of"], int(query(path)["page"])
        items = ["late"] * ((name, page) == ("a", 20))
        return "Nothing", items, [f"/list?of={name}&page={page + 1}"]

    assert Crawl(site, "/", depth_first=True).run().items == {"late"}


def test_a_deep_repeating_path_is_followed_to_its_end(crawl):
    def site(path):
        depth = path.count("docs")
        return ("Here", ["deep"], []) if depth == 150 else ("Folder", [], [path + "docs/"])

    assert crawl(site, "/").items == {"deep"}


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
    assert len(done.fetched) < 1100
    assert set(done.reasons) == {reason}


BODIES = {
    "products": lambda n: (f"Product {n}, price {n}", [f"product {n}"]),
    "tiny": lambda n: (f"page {n}", []),
    "json": lambda n: (json.dumps({"results": [n * 7]}), []),
    "scripted": lambda n: ("Loading", [f"product {n}"]),
}


@pytest.mark.parametrize("form", ["/page/{}", "/l?a=1&b=2&c=3&page={}"])
@pytest.mark.parametrize("body", BODIES)
def test_a_long_chain_of_like_pages_is_kept(form, body):
    paths = {form.format(n): n for n in range(1200)}

    def site(path):
        return *BODIES[body](paths[path]), [form.format(min(paths[path] + 1, 1199))]

    assert len(Crawl(site, form.format(0)).run().fetched) == 1200


@pytest.mark.parametrize("form", ["/page/{}", "/p?id={}"])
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
    paths = {f"/story?sid={token(n)}": n for n in range(3000)}

    def site(path):
        return ("Stories", [], list(paths)) if path == "/" else ("Removed", [], ["/"])

    assert len(crawl(site, "/").fetched) == 3001


def cut_days(events):
    def content(venue, day):
        return ("Fair", [str(day)], []) if day in events else ("Nothing on", [], [])

    done = Crawl(days(content), f"/events?venue=a&date={TODAY}").run()
    done.visit(done.fetched[-1])
    return done, len(done.fetched)


def test_a_cut_is_probed_each_day_and_a_real_page_lifts_it():
    done, before = cut_days({415, 500})
    assert len(done.run(now=NOW + 60).fetched) == before
    done.visit(done.fetched[-1])
    assert len(done.run(now=NOW + DAY_S).fetched) == before + PROBES_PER_DAY
    done.visit(done.fetched[-1])
    assert done.run(now=NOW + 2 * DAY_S).items == {"415", "500"}


def test_a_chain_that_two_workers_share_ends_too():
    workers = [Traps(Guesses().traps) for _ in "ab"]
    for depth in range(1, 3000):
        url, traps = f"{HOST}/list?page={depth}", workers[depth // 2 % 2]
        if traps.cuts(depth, url, depth - 1, depth, NOW):
            break
        traps.see(Seen(depth, url, depth - 1, lambda: "Nothing", [], [], 1), TODAY.year)
    assert 2000 < depth < 2010


def test_a_reopened_shape_gets_all_its_patience_again():
    done, _ = cut_days({790})
    done.traps.reopen(HOST + done.queue[0])
    assert done.run().items == {"790"}


def test_a_page_to_which_a_real_one_links_too_is_not_cut():
    done, before = cut_days({})
    done.traps.vouch([digest(done.queue[0])])
    assert len(done.run().fetched) == before + 1


def test_pages_are_suspect_long_before_they_are_cut():
    done = Crawl(*months("/x/{y}/{m:02}")).run(budget=40)
    assert done.traps.suspects(HOST + "/x/2029/01")
    assert not done.traps.suspects(HOST + "/y/2029/01")


def test_short_runs_add_up():
    done = Crawl(*months("/x/{y}/{m:02}"))
    while done.queue:
        done.traps = Traps(Guesses.unpack(Guesses(traps=done.traps.dump()).pack()).traps)
        done.run(budget=20)
    assert done.fetched == Crawl(*months("/x/{y}/{m:02}")).run().fetched


def test_ordinary_pages_are_not_watched():
    paths = ["/", "/p/17", "/p/2031", "/blog/a-post", "/a/b/c/d/e.html"]
    assert not any(may_be_endless(HOST + path) for path in paths)


@pytest.mark.parametrize("stored", [b"", b"[]", b"\xff", b'{"format":2,"traps":1}', b"{}"])
def test_damaged_state_is_refused(stored):
    with pytest.raises(StateError, match="corrupt"):
        Guesses.unpack(stored)


def test_older_guesses_are_dropped_and_newer_ones_refused():
    assert Guesses.unpack(b'{"format":1,"session_ids":[[],[],[],[]]}') == Guesses()
    with pytest.raises(StateError, match="Upgrade"):
        Guesses.unpack(b'{"format":3}')


PIECES = [*"/?&;=#%-²٣\ud800", "2026", "05", "may", "year=", "&m=", "&d=", "cal/", "sid=", "page"]


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.lists(st.tuples(st.lists(st.sampled_from(PIECES)).map("".join), st.text()), max_size=9))
def test_a_few_pages_of_any_kind_are_all_fetched_and_survive_a_dump(pages):
    texts = {"/": ""} | dict(pages)
    done = Crawl(lambda path: (texts[path], [], list(texts)), "/").run()
    assert len(done.fetched) == len(texts)
    stored = Guesses(traps=done.traps.dump())
    assert Guesses.unpack(stored.pack()) == stored


@pytest.mark.parametrize(
    ("text", "items", "most"),
    [
        ("Nothing found", [], 1100),
        ("Nothing found for {}", [], 5100),
        ("Nothing found", ["/find?q={}"], 1100),
    ],
    ids=["repeats", "echoes", "items hold the URL"],
)
def test_one_parameter_that_feeds_itself_is_cut(text, items, most):
    def site(path):
        number = int(path.partition("=")[2])
        links = [f"/find?q={3 * number + n}" for n in (1, 2, 3)]
        return text.format(number), [item.format(number) for item in items], links

    done = Crawl(site, "/find?q=0").run()
    assert len(done.fetched) < most
    assert set(done.reasons) == {"endless_parameters"}


def test_sightings_that_come_late_or_twice_make_the_same_chain():
    seer, hearer = Traps(Guesses().traps), Traps(Guesses().traps)
    pages = [Seen(n, f"{HOST}/a?page={n}", n - 1, lambda: "None", [], [], 1) for n in range(1, 9)]
    sightings = list(filter(None, (seer.see(page, TODAY.year) for page in pages)))
    for sighting in sightings[::-1] * 2:
        hearer.note(sighting)
    assert dict(hearer.dump().empty) == dict(seer.dump().empty) != {}
    assert hearer.dump().shapes == seer.dump().shapes
    # Both have counted the same pages.
    merged = seer.dump().merged(Guesses().traps, hearer.dump(), pooled=True)
    assert merged.shapes == seer.dump().shapes
