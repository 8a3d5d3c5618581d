"""Simulated runs over sites that map a path to its content and links."""

from collections import Counter, deque
from datetime import date, timedelta
from itertools import count
from urllib.parse import parse_qsl, urlsplit

import pytest

from scrapy_fedfresh.discovery.recent import digest
from scrapy_fedfresh.discovery.traps.session_ids import Link, SessionIds
from scrapy_fedfresh.discovery.traps.shapes import without_values
from scrapy_fedfresh.discovery.traps.stored import Guesses

HOST = "https://example.org"


class Crawl:
    """Each run fetches all that the home page leads to, each page at its latest URL."""

    def __init__(self):
        self.stored = None
        self.contents = {}

    def run(self, site, *, doubt=False):
        known = set(self.contents)
        self.ids = SessionIds(Guesses.unpack(self.stored).session_ids, known.__contains__)
        self.fetched, self.new = [], []
        queue, queued = deque([(0, HOST + "/")]), {0}
        while queue:
            assert len(self.fetched) < 2000
            key, url = queue.popleft()
            if self.ids.is_copy(key, url, unlinked=False):
                known.remove(key)
                self.contents.pop(key, None)
                continue
            content, paths = site(url.removeprefix(HOST))
            self.fetched.append(content)
            positions = Counter()
            for path in paths:
                positions[form := without_values(path)] += 1
                link = Link(digest(path), HOST + path, key, url, positions[form])
                if (page := self.ids.follow(link, doubt=doubt)) not in queued:
                    queue.append((page, link.url))
                    queued.add(page)
                    known.add(page)
            if self.contents.get(key) != content:
                self.new.append(content)
                self.contents[key] = content
                self.ids.see(key, url, digest(content))
        self.stored = Guesses(session_ids=self.ids.dump()).pack()
        return self


def token(seed):
    return f"{digest(str(seed)):014x}"


def query(path):
    return dict(parse_qsl(urlsplit(path).query))


@pytest.mark.parametrize(
    "form", ["/p/{n}?PHPSESSID={sid}", "/p/{n};jsessionid={sid}", "/p?id={n}&zz={sid}"]
)
def test_an_id_that_is_new_on_every_view_costs_few_fetches_and_no_page(form):
    views, numbers = count(), {"/": 0}

    def site(path):
        number, sid = numbers[path], token(next(views))
        links = {form.format(n=n % 50, sid=sid): n % 50 for n in (0, number + 1, number + 7)}
        numbers.update(links)
        return f"product {number}", list(links)

    crawl = Crawl().run(site)
    assert len(set(crawl.fetched)) == 50
    assert len(crawl.fetched) < 120
    assert (len(crawl.run(site).fetched), crawl.new) == (51, [])


def signed_shop(day):
    """One list, whose id the home page gives and the others hand on."""

    def site(path):
        sid = query(path).get("s", token(day))
        if path == "/":
            return "home", [f"/list?s={sid}"]
        name = urlsplit(path).path
        return name, [f"/list?s={sid}", *(f"/p/{n}?s={sid}" for n in range(6))]

    return site


def test_an_id_that_is_new_on_every_run_is_learned_in_the_second():
    crawl = Crawl().run(signed_shop(1))
    assert crawl.ids.noise() == []
    assert crawl.run(signed_shop(2)).ids.noise() == ["s"]
    for day, doubt in (3, False), (4, True):
        assert (len(crawl.run(signed_shop(day), doubt=doubt).fetched), crawl.new) == (8, [])


def test_a_single_signed_link_keeps_its_page():
    crawl = Crawl()
    for day in range(4):
        link = f"/report?expires={1_800_000_001 + day}&sig={token(day)}"
        crawl.run(lambda path, link=link: ("home", [link]) if path == "/" else ("report", []))
    assert (crawl.new, len(crawl.contents)) == ([], 3)


def test_a_short_number_that_changes_to_no_effect_is_only_reported():
    crawl = Crawl()
    for day in range(3):
        links = [f"/p/{n}?qid={day}" for n in range(4)]
        crawl.run(lambda path, links=links: (urlsplit(path).path, links * (path == "/")))
    assert (crawl.ids.noise(), len(crawl.new)) == (["qid"], 4)


@pytest.mark.parametrize(
    "spell",
    [
        str,
        lambda day: date(2026, 1, 1) + timedelta(day),
        lambda day: 86_400 * (20_000 + day),
        token,
    ],
    ids=["number", "date", "midnight", "opaque"],
)
def test_a_calendar_that_starts_at_today_hides_no_day(spell):
    numbers = {str(spell(day)): day for day in range(400)}

    def calendar(today):
        def site(path):
            if path == "/":
                return "home", [f"/events?venue={v}&day={spell(today)}" for v in "abcd"]
            venue, day = query(path)["venue"], numbers[query(path)["day"]]
            links = [f"/events?venue={v}&day={spell(day)}" for v in "abcd"]
            links += [f"/events?venue={venue}&day={spell(day + 1)}"] * (day < today + 30)
            return f"{venue} {day if day == today + 30 else 'nothing'}", links

        return site

    crawl = Crawl()
    for today in (0, 1, 50, 100, 150, 151):
        assert {f"{v} {today + 30}" for v in "abcd"} <= set(crawl.run(calendar(today)).fetched)


def test_signed_cursors_hide_no_page_of_a_list_that_grows():
    pages = {}

    def lists(day, length):
        def link(name, page):
            pages[path := f"/list?of={name}&cursor={token((day, name, page))}"] = name, page
            return path

        def site(path):
            if path == "/":
                return "home", [link(name, 1) for name in "abc"]
            name, page = pages[path]
            return f"{name} {page}", [link(name, page + 1)] * (page < length)

        return site

    crawl = Crawl()
    for day, length in enumerate([1, 1, 1, 4, 4, 5]):
        assert len(set(crawl.run(lists(day, length)).fetched)) == 1 + 3 * length


def test_real_ids_that_share_one_notice_are_not_taken_for_a_session():
    crawl = Crawl()
    for day in range(5):
        links = [f"/story?sid={token((day, n))}" for n in range(30)]
        crawl.run(lambda path, links=links: ("home", links) if path == "/" else ("removed", []))
        assert (len(crawl.fetched), crawl.ids.noise()) == (31, [])


def test_in_doubt_every_url_is_fetched_and_one_that_differs_ends_the_guess():
    views = count()

    def site(path):
        links = [f"/p/{n}?k={token(next(views))}" for n in range(20) for _ in "ab"]
        return urlsplit(path).path, links * (path == "/")

    def changed(path):
        return (path, []) if path != "/" else site(path)

    crawl = Crawl().run(site).run(site).run(site)
    assert len(crawl.run(site).fetched) == 21
    assert len(crawl.run(changed, doubt=True).fetched) == 41
    assert len(crawl.run(changed).fetched) == 41
