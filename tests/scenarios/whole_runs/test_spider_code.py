"""Every page that stock Scrapy would reach goes through the spider, with its live request."""

from string import ascii_lowercase

import pytest

from tests.harness.daily import RESTING, by_name, requested
from tests.harness.dataset import serve_rows, signalled, table
from tests.harness.shop import SHOP, catalogue, offer, offers, product_html

pytestmark = pytest.mark.crawl

PRICED_BY_LIST = """
class Shop(Base):
    def parse(self, response):
        for card in response.css("li"):
            price = card.css("b::text").get()
            yield response.follow(card.css("a")[0], self.parse_product, cb_kwargs={"price": price})

    def parse_product(self, response, price):
        fields = {name: response.css(f".{name}::text").get() for name in ("colour", "size")}
        yield product(response) | fields | {"price": price}
"""


def serve_priced_list(site, prices):
    cards = (f'<li><a href="{path}">More</a><b>{price}</b></li>' for path, price in prices.items())
    site.page("/", f"<ul>{''.join(cards)}</ul>")
    for path in prices:
        site.page(path, f'<h1>{path}</h1><p class="colour">red</p><p class="size">{path}0</p>')


def test_one_404_on_the_day_that_a_list_passes_a_new_price_removes_nothing(daily, site):
    prices = catalogue(4)
    serve_priced_list(site, prices)
    daily.crawl(PRICED_BY_LIST)
    prices["/p000"] = 2
    serve_priced_list(site, prices)
    site.page("/p000", status=404)
    daily.crawl(PRICED_BY_LIST)
    assert daily.rows.keys() == prices.keys()

    serve_priced_list(site, prices)
    daily.crawl(PRICED_BY_LIST)
    assert daily.rows["/p000"]["price"] == "2"


def test_blank_pages_on_the_day_that_a_list_passes_new_prices_reach_no_row(daily, site):
    prices = catalogue(30)
    serve_priced_list(site, prices)
    daily.crawl(PRICED_BY_LIST)
    serve_priced_list(site, catalogue(30, price=2))
    for path in prices:
        site.page(path, "<html><body></body></html>")
    run = daily.crawl(PRICED_BY_LIST, fails=None)
    assert [item for item in run.items if item["name"] is None] == []
    assert {key: row["colour"] for key, row in daily.rows.items()} == dict.fromkeys(prices, "red")


def test_a_new_field_reaches_every_row_in_one_run_with_no_more_fetches(daily, site):
    prices = catalogue(40)
    site.shop(prices)
    before = daily.settle(SHOP, days=4)
    run = daily.crawl(SHOP.replace("product(response)", "product(response) | {'unit': 'kg'}"))
    assert daily.rows == {name: offer(name, 1) | {"unit": "kg"} for name in prices}
    # Some pages are sampled at random.
    assert len(requested(run, "/p")) <= min(len(requested(before, "/p")) + 8, 30)


ONCE_EACH = """
class Shop(Base):
    start_urls = [SITE + "/first", SITE + "/second"]
    seen = set()

    def parse(self, response):
        for row in response.css("tr"):
            name, price = row.css("td::text").getall()
            if name not in self.seen:
                self.seen.add(name)
                yield offer(name, price)
"""


def test_a_record_that_a_seen_set_yields_once_stays_while_either_list_has_it(daily, site):
    serve_rows(site, "/first", [("a", 1), ("both", 1)], etag=True)
    serve_rows(site, "/second", [("b", 1), ("both", 1)], etag=True, delay_s=0.1)
    daily.crawl(ONCE_EACH)
    serve_rows(site, "/first", [("a", 1)], etag=True)
    run = daily.crawl(ONCE_EACH)
    assert daily.rows == table({"a": 1, "b": 1, "both": 1})
    assert (run.visit("/second").status, signalled(run)) == (304, [])


INDEXING = """
class Shop(Base):
    def parse(self, response):
        record("indexed", response.css("h1::text").get())
        yield from response.follow_all(css="a")
"""


def test_callbacks_that_yield_nothing_still_see_every_page(daily, site):
    prices = dict(zip(catalogue(20), (letter * 9 for letter in ascii_lowercase), strict=False))
    site.shop(prices, etag=True)
    run = daily.settle(INDEXING)
    assert sorted(filter(None, run.events("indexed"))) == list(prices)
    assert sum(hit.status == 200 for hit in run.hits) < 20


COUNTING = """
class Tally:
    count = 0

    async def process_spider_output(self, response, result):
        async for output in result:
            if isinstance(output, dict):
                self.count += 1
                output = output | {"place": str(self.count)}
            yield output

class Shop(Base):
    custom_settings = {"SPIDER_MIDDLEWARES": {Tally: 500}}
    total = 0

    def parse(self, response):
        self.waiting = response.css("a::attr(href)").getall()
        yield response.follow(self.waiting.pop(0), self.parse_product)

    def parse_product(self, response):
        yield (item := product(response))
        self.total += int(item["price"])
        if self.waiting:
            yield response.follow(self.waiting.pop(0), self.parse_product)
        else:
            yield offer("total", self.total)
"""


def test_a_total_and_a_middlewares_count_cover_the_pages_that_were_not_fetched(
    daily, project, site
):
    daily.set_rules(RESTING)
    site.shop(catalogue(4))
    daily.crawl(COUNTING)
    site.shop({"/new": 10} | catalogue(4))
    run = daily.crawl(COUNTING)
    assert daily.rows == by_name(project.stock(COUNTING).items)
    assert (daily.rows["total"]["price"], requested(run, "/p")) == ("14", [])


WITHOUT_TRACKING = """
from scrapy.dupefilters import RFPDupeFilter

class ByPath(RFPDupeFilter):
    def request_seen(self, request):
        return super().request_seen(request.replace(url=request.url.partition("?")[0]))

class Shop(Base):
    custom_settings = {"DUPEFILTER_CLASS": ByPath}

    def parse(self, response):
        yield from response.follow_all(css="a")
        if response.css(".price"):
            yield offer(response.url.removeprefix(SITE), 1)
"""


def test_the_projects_dupefilter_is_obeyed(daily, project, site):
    site.shop(catalogue(6))
    site.links("/", [f"{path}?from={place}" for place in ("top", "side") for path in catalogue(6)])
    stock = project.stock(WITHOUT_TRACKING).items
    assert len(stock) == 6
    assert daily.crawl(WITHOUT_TRACKING).items == stock
    assert daily.crawl(WITHOUT_TRACKING).items == []
    assert daily.rows == by_name(stock)


UNSTORABLE = """
import threading

class Shop(Base):
    def parse(self, response):
        shop = response.css("title::text").get()
        for link in response.css("a"):
            meta = {"link": link, "lock": threading.Lock()}
            yield response.follow(link, lambda response: self.item(response, shop), meta=meta)

    def item(self, response, shop):
        return product(response) | {"shop": shop, "label": response.meta["link"].attrib["title"]}
"""


def test_a_lambda_callback_and_any_meta_make_an_ordinary_page(daily, site):
    def serve_home(text):
        links = "".join(f'<a href="{path}" title="{text}">More</a>' for path in catalogue(3))
        site.page("/", f"<title>{text}</title>{links}")

    daily.set_rules(RESTING)
    site.shop(catalogue(3))
    serve_home("old")
    daily.crawl(UNSTORABLE)
    serve_home("new")
    run = daily.crawl(UNSTORABLE)
    assert run.items == [item | {"shop": "new", "label": "new"} for item in offers(catalogue(3))]
    assert (requested(run, "/p"), run.stats.get("fedfresh/reused")) == ([], 3)


WITH_SELLER = """
class Shop(Base):
    def parse(self, response):
        yield from response.follow_all(css="a")
        if response.css(".price"):
            yield product(response)
            yield {"name": response.css(".seller::text").get()}
"""


def test_a_seller_that_every_page_yields_is_one_row_and_costs_no_fetch(daily, site):
    daily.set_rules(RESTING)
    prices = catalogue(20)
    site.links("/", prices)
    for path in prices:
        site.page(path, product_html(path, 1, '<p class="seller">Acme</p>'))
    run = daily.crawl(WITH_SELLER)
    assert signalled(run) == [("add", name) for name in [*prices, "Acme"]]
    assert requested(run, "/p") == list(prices)

    site.links("/", list(prices)[1:])
    run = daily.crawl(WITH_SELLER)
    assert (signalled(run), requested(run, "/p")) == ([("remove", "/p000")], [])
