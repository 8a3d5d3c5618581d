"""The spider that wrote the states. Each archive has a copy, since pages hold a hash of it."""

from datetime import UTC, date, datetime
from decimal import Decimal
from io import BytesIO

from scrapy import FormRequest, Request, Spider


class Shop(Spider):
    name = "shop"
    start_urls = ["http://shop.test/"]

    def parse(self, response):
        yield from response.follow_all(css="a:not([class])")
        for card in response.css("a.card"):
            meta = {"fedfresh_version": card.attrib["data-version"], "fedfresh_importance": 3}
            yield response.follow(card, meta=meta, priority=5)
        for link in response.css("a.offer"):
            terms = {"discount": Decimal("0.15"), "until": date(2031, 5, 1), "sizes": (38, 40)}
            yield response.follow(
                link,
                self.parse_offer,
                errback=self.missed,
                cb_kwargs=terms,
                meta={"aisle": "Küche"},
                headers={"Accept-Language": "de"},
            )
        for action in response.css("form.step::attr(action)").getall():
            yield FormRequest(response.urljoin(action), formdata={"page": "2"})
        for action in response.css("form.page::attr(action)").getall():
            url = response.urljoin(action)
            yield Request(url, method="POST", body="q=lamp", meta={"fedfresh": True})
        if response.css(".price"):
            yield product(response)
        if response.css(".stamped"):
            yield {"name": "stamp", "scraped": datetime.now(UTC).isoformat()}

    def parse_offer(self, response, **terms):
        yield product(response) | {"terms": repr(terms), "aisle": response.meta["aisle"]}

    def missed(self, failure):
        self.logger.info("Missed an offer: %s", failure.value)


def product(response):
    return {"name": response.css("h1::text").get(), "price": response.css(".price::text").get()}


class FailingPipeline:
    def process_item(self, item):
        if item["name"] == "undelivered":
            raise RuntimeError("The database is away")
        return item


class RemoteStorage:
    """Stands for a feed storage such as S3, and keeps nothing."""

    def __init__(self, uri, *, feed_options=None):
        self.uri = uri

    def open(self, spider):
        return BytesIO()

    def store(self, file):
        file.close()
