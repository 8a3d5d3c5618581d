"""A spider made of a scenario's patterns. It knows nothing of the add-on.

Each item has a ``type`` and an ``id``, which together are its key.
"""

import re
from collections import Counter, defaultdict

from scrapy import FormRequest, Request, Spider, signals
from scrapy.exceptions import DontCloseSpider
from scrapy.linkextractors import LinkExtractor
from scrapy.spidermiddlewares.httperror import HttpError
from scrapy.spiders import CrawlSpider, Rule

from tests.differential.scenario import LOGINS
from tests.differential.site import GREETINGS

HANDLED = [302, 404, 410]
#: The types of the items that are built from what several pages say.
SPANNING_TYPES = ("tier", "count", "total", "sheet")


def make_spider(patterns, url):
    """Return a new class, whose attributes are as fresh as in a new process."""
    attributes = {"name": "shop", "patterns": patterns, "url": url, "titles": {}}
    if "handled_by_spider" in patterns:
        attributes["handle_httpstatus_list"] = HANDLED
    if "ranking_middleware" in patterns:
        attributes["custom_settings"] = {"SPIDER_MIDDLEWARES": {Ranking: 550}}
    if "crawl_spider" in patterns:
        return type("Shop", (WithRules,), attributes | {"rules": _rules(patterns)})
    return type("Shop", (Plain,), attributes)


class Ranking:
    """Numbers the products of a category as its pages ask for them, and adds that to the items."""

    def __init__(self):
        self.counts, self.ranks = Counter(), {}

    async def process_spider_output(self, response, result):
        category = re.search(r"/list/(\w)", response.url)
        async for output in result:
            if isinstance(output, Request):
                if category and "/product/" in output.url:
                    self.counts[category[1]] += 1
                    self.ranks[_sku(output)] = str(self.counts[category[1]])
            elif output["type"] == "product" and "status" not in output:
                output["rank"] = self.ranks.get(output["id"])
            yield output


class Plain(Spider):
    brand = token = None
    pages_seen = 0
    has_ended = False

    @classmethod
    def from_crawler(cls, crawler):
        spider = super().from_crawler(crawler)
        spider.prices, spider.counts, spider.sheets = [], Counter(), defaultdict(dict)
        if "total_at_end" in cls.patterns:
            crawler.signals.connect(spider.idle, signals.spider_idle)
        return spider

    def idle(self):
        if not self.has_ended:
            self.has_ended = True
            self.crawler.engine.crawl(Request(f"{self.url}/end", self.sum_up, dont_filter=True))
            raise DontCloseSpider

    def sum_up(self, response):
        total = sum(int(price.split()[0]) for price in self.prices)
        yield {"type": "total", "id": "all", "products": str(len(self.prices)), "sum": str(total)}

    async def start(self):
        if not self.patterns & LOGINS:
            yield Request(f"{self.url}/", self.home_callback(), dont_filter=True)
        elif "login_form" in self.patterns:
            yield Request(f"{self.url}/login", self.log_in, dont_filter=True)
        else:
            yield self.log_in(None)
        if "post_start" in self.patterns:
            yield FormRequest(f"{self.url}/search", self.parse_search, formdata={"page": "1"})
        for language in GREETINGS if "languages" in self.patterns else ():
            headers = {"Accept-Language": language}
            yield Request(f"{self.url}/about", self.parse_about, headers=headers, dont_filter=True)

    def home_callback(self):
        return self.parse_home

    def log_in(self, response):
        return FormRequest(f"{self.url}/login", self.logged_in, formdata={"user": "ann"})

    def logged_in(self, response):
        token = self.read(response)[0].get("token")
        if "token_attribute" in self.patterns:
            self.token = token
        headers = {"Authorization": token} if token else {}
        yield Request(f"{self.url}/", self.home_callback(), headers=headers)

    def parse_home(self, response):
        fields, _ = self.read(response)
        if "attribute" in self.patterns:
            self.brand = fields.get("brand")
        if "in_place_home" in self.patterns:
            self.titles.update({name[-1]: x for name, x in fields.items() if "title-" in name})
        yield from self.parse_menu(response)

    def parse_menu(self, response):
        for link in self.read(response)[1]:
            callback = self.parse_list if link["rel"] == "list" else self.parse_menu
            yield from self.follow(response, link["href"], callback)

    def parse_list(self, response):
        fields, links = self.read(response)
        if "in_place_lists" in self.patterns and "title" in fields:
            self.titles[fields["category"]] = fields["title"]
        if "count_on_last_page" in self.patterns and "category" in fields:
            yield from self.count(fields["category"], [link["rel"] for link in links])
        for link in links:
            if link["rel"] == "product":
                yield from self.follow_reviews(response, link["sku"])
                if "list_items" in self.patterns:
                    yield {"type": "entry", "id": link["sku"], "price": link["price"]}
                arguments = {}
                if "arguments" in self.patterns:
                    arguments["cb_kwargs"] = {"price": link["price"]}
                    arguments["meta"] = {"list": fields["title"]}
                yield from self.follow_product(response, link["href"], **arguments)
            elif "post_pagination" in self.patterns:
                request = FormRequest(response.url, self.parse_list, formdata=_page(link))
                yield self.authorised(request, response)
            else:
                yield from self.follow(response, link["href"], self.parse_list)

    def count(self, category, relations):
        self.counts[category] += relations.count("product")
        if "next" not in relations:
            yield {"type": "count", "id": category, "products": str(self.counts[category])}

    def follow_reviews(self, response, sku):
        if "merged_pages" in self.patterns:
            yield from self.follow(response, f"/reviews/{sku}", self.parse_reviews)

    def parse_reviews(self, response):
        if stars := self.read(response)[0].get("stars"):
            yield from self.merge(_sku(response), stars=stars)

    def merge(self, sku, **part):
        self.sheets[sku] |= part
        if len(self.sheets[sku]) == 2:
            yield {"type": "sheet", "id": sku} | self.sheets.pop(sku)

    def note(self, item):
        if "merged_pages" in self.patterns:
            yield from self.merge(item["id"], availability=item["availability"])
        if price := item.get("price"):
            if "seen_set" in self.patterns and price not in self.prices:
                yield {"type": "tier", "id": price}
            if self.patterns & {"seen_set", "total_at_end"}:
                self.prices.append(price)

    def parse_product(self, response, price=None):
        fields, links = self.read(response)
        if response.status != 200:
            yield _error_item(response)
        elif "availability" in fields:
            item = self.product(response, fields | ({"price": price} if price else {}))
            yield from [item, *self.note(item)]
            for link in links:
                yield from self.follow_product(response, link["href"])

    async def parse_product_and_price(self, response):
        price = None
        if "name" in self.read(response)[0]:
            request = self.authorised(Request(f"{self.url}/price/{_sku(response)}"), response)
            price = self.read(await self.crawler.engine.download_async(request))[0]["price"]
        for output in self.parse_product(response, price):
            yield output

    def product_failed(self, failure):
        if failure.check(HttpError):
            yield _error_item(failure.value.response)

    def parse_search(self, response):
        for link in self.read(response)[1]:
            if link["rel"] == "product":
                yield {"type": "bargain", "id": link["sku"], "price": link["price"]}
            else:
                yield FormRequest(response.url, self.parse_search, formdata=_page(link))

    def parse_about(self, response):
        fields, _ = self.read(response)
        if "text" in fields:
            yield {"type": "about", "id": fields["language"], "text": fields["text"]}

    def product(self, response, fields):
        item = {"type": "product", "id": _sku(response)} | fields
        if "category" in fields:
            item["category"] = self.titles.get(fields["category"])
        if "attribute" in self.patterns:
            item["brand"] = self.brand
        if "arguments" in self.patterns:
            item["list"] = response.meta.get("list")
        if "url_field" in self.patterns:
            item["url"] = response.url.removeprefix(self.url)
        return item

    def follow(self, response, href, callback):
        yield self.authorised(response.follow(href, callback), response)

    def follow_product(self, response, href, **arguments):
        callback, errback = (x and getattr(self, x) for x in _product_methods(self.patterns))
        request = response.follow(href, callback, errback=errback, **arguments)
        yield self.for_product(request, response)

    def for_product(self, request, response):
        if "handled_by_meta" in self.patterns:
            request.meta["handle_httpstatus_list"] = HANDLED
        return self.authorised(request, response)

    def authorised(self, request, response):
        if "token_attribute" in self.patterns:
            request.headers["Authorization"] = self.token
        elif "token_handed_down" in self.patterns:
            request.headers["Authorization"] = response.request.headers.get("Authorization")
        return request

    def read(self, response):
        """Return a page's fields and links. Like most spiders, it raises if JSON is not JSON."""
        if "tracking" in self.patterns:
            self.pages_seen += 1
        if "json" in self.patterns:
            return response.json()["fields"], response.json()["links"]
        links = [dict(li.css("a").attrib) | _texts(li.css("span")) for li in response.css("li")]
        return _texts(response.css("p")), links


class WithRules(Plain, CrawlSpider):
    """The same callbacks give the items, and rules follow the links."""

    def home_callback(self):
        return None

    def parse_start_url(self, response):
        return self.parse_home(response)

    def follow(self, response, href, callback):
        return ()

    def follow_product(self, response, href):
        return ()


def _rules(patterns):
    callback, errback = _product_methods(patterns)
    menus = LinkExtractor(allow=["/eur", "/shop", "/department/"])
    return [
        Rule(menus, process_request="authorised"),
        Rule(LinkExtractor("/list/"), "parse_list", follow=True, process_request="authorised"),
        Rule(
            LinkExtractor("/product/"),
            callback,
            follow="related" in patterns,
            process_request="for_product",
            errback=errback,
        ),
    ]


def _product_methods(patterns):
    callback = "parse_product_and_price" if "own_download" in patterns else "parse_product"
    return callback, "product_failed" if "errback" in patterns else None


def _error_item(response):
    return {"type": "product", "id": _sku(response), "status": response.status}


def _sku(response):
    return re.search(r"/(?:product|reviews)/(\d+)", response.url)[1]


def _page(link):
    return {"page": link["number"]}


def _texts(elements):
    return {element.attrib["class"]: element.root.text for element in elements}
