"""Changes that reach many pages, of which the site's own hints announce few or none."""

from collections import Counter
from zlib import crc32

import pytest

from tests.harness.site import Reply

pytestmark = pytest.mark.crawl

SPIDER = """
class Shop(Base):
    def parse(self, response):
        yield from response.follow_all(css="li a", callback=self.parse_page)

    def parse_page(self, response):
        yield {x.attrib["id"]: x.css("::text").get() for x in response.css("p")}
        yield from response.follow_all(css="a:not(.plain)", callback=self.parse_page)
"""
SNIPPET = "Keep the blades dry and oil them before each winter. Store them out of reach."
ONLY_HINTS = {"FEDFRESH_BETA": 1000}


class Pages:
    """A list shows the price of each page, but not those of the variants under it."""

    def __init__(self, project, items):
        self.project, self.items, self.replies = project, items, Counter()
        project.settings.clear()
        project.site.route("/", self._list)
        for path in items:
            project.site.route(path, self._page)

    def day(self, settings=None):
        self.project.days_ahead += 1
        return self.project.crawl(SPIDER, settings)

    def _list(self, hit):
        cards = (
            f'<li><a href="{path}">{path}</a><b>{item["price"]}</b>{self.replies[path]} replies'
            for path, item in self.items.items()
            if "-" not in path
        )
        return Reply(f"<ul>{''.join(cards)}</ul>")

    def _page(self, hit):
        fields = (f'<p id="{name}">{x}</p>' for name, x in self.items[hit.path].items())
        links = (f'<a href="{x}"></a>' for x in self.items if x.startswith(f"{hit.path}-"))
        return Reply("".join([*fields, *links]))


def item(path, **fields):
    return {"url": path, "price": f"{crc32(path.encode()) % 10**6} EUR", **fields}


def numbered(count, **fields):
    return {(path := f"/p{n:02}"): item(path, **fields) for n in range(count)}


def urls(run):
    return sorted(item["url"] for item in run.items)


def docs(project):
    pages = Pages(project, numbered(50))
    for number, each in enumerate(pages.items.values()):
        each["text"] = f"This is page {number}. " + SNIPPET * (number % 5 == 0)
    pages.day()
    holders = [path for path, x in pages.items.items() if SNIPPET in x["text"]]
    for path in holders:
        pages.items[path]["text"] = pages.items[path]["text"].replace("oil", "wax")
    return pages, holders


def test_a_snippet_that_one_fetch_finds_edited_reaches_all_its_pages_in_that_run(project, state):
    pages, holders = docs(project)
    pages.items[holders[0]]["price"] = "99 EUR"
    run = pages.day(ONLY_HINTS)
    assert urls(run) == holders
    assert len(run.paths) < 2 * len(holders)


def test_a_run_looks_at_each_snippet_that_many_pages_share(project):
    pages, holders = docs(project)
    assert urls(pages.day(ONLY_HINTS)) == holders
    assert len(pages.day(ONLY_HINTS).paths) == 2


def test_a_page_whose_text_links_to_one_that_has_gone_is_fetched(project):
    pages = Pages(project, numbered(20) | {"/page": item("/page")})
    for path, each in pages.items.items():
        each["text"] = f"What is said on {path} is said on no other page of the site."
    pages.items["/p03"]["more"] = 'See <a class="plain" href="/page">that</a>.'
    pages.day()
    del pages.items["/page"]
    pages.items["/p03"]["more"] = "See that."
    assert pages.day(ONLY_HINTS).items == [pages.items["/p03"]]


def test_links_to_parts_of_a_page_are_no_tokens_for_which_their_pages_are_fetched(project):
    pages = Pages(project, numbered(20))
    for number, each in enumerate(pages.items.values()):
        each["more"] = f'See <a href="/p00#part-{number}">that</a>.'
    pages.day()
    assert pages.day(ONLY_HINTS).paths == ["/"]


def test_a_common_value_that_one_page_loses_costs_few_fetches_and_soon_none(project):
    pages = Pages(project, numbered(40, stock="In stock"))
    pages.day()
    fetches = []
    for path in list(pages.items)[:6]:
        pages.items[path] |= {"price": "99 EUR", "stock": "Sold out"}
        fetches.append(len(pages.day(ONLY_HINTS).paths) - 1)
    assert fetches[0] in (3, 4)  # a doubt about the new wording may take one more
    assert max(fetches) <= 4
    assert fetches[-1] in (1, 2)


def test_a_card_that_its_page_does_not_bear_out_calls_the_pages_under_it(project):
    pages = Pages(project, numbered(20) | {"/p03-2": item("/p03-2")})
    pages.day()
    pages.replies["/p03"] = 1
    pages.items["/p03-2"]["reply"] = "Thanks"
    assert urls(pages.day(ONLY_HINTS)) == ["/p03-2"]


def test_a_sale_reaches_the_variants_that_no_list_shows(project):
    variants = {(x := f"/p{n:02}-{size}"): item(x) for n in range(9) for size in "sl"}
    # Their parents keep their own items, so only the sweep tells of them.
    pages = Pages(project, numbered(50) | variants)
    for _ in range(2):
        pages.day({"FEDFRESH_FULL": True})
    on_sale = sorted(list(pages.items)[9:])
    for path in on_sale:
        pages.items[path]["price"] = "5 EUR"
    assert urls(pages.day(ONLY_HINTS)) == on_sale


def test_slow_fields_are_recorded_and_kept_to_their_age_but_cause_no_other_fetch(project):
    pages = Pages(project, numbered(30, stock="100"))
    slow = {"FEDFRESH_FIELD_MAX_AGE": {"stock": "4d"}}
    fetched_on, fetches = {}, []
    for day in range(6):
        for each in pages.items.values():
            each["stock"] = str(100 - day)
        run = pages.day(slow)
        fetched_on |= dict.fromkeys(urls(run), day)
        fetches.append(len(run.items))
        assert urls(run) == sorted(set(run.paths) - {"/"})
        assert day - min(fetched_on.values()) < 4
    assert sum(fetches[1:]) < 2 * len(pages.items)
