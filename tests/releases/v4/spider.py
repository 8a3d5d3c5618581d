"""The spider that wrote the market's states. Each archive has a copy, as pages hold its hash."""

from scrapy import Spider


class Shop(Spider):
    name = "shop"
    start_urls = ["http://shop.test/"]

    def parse(self, response):
        yield from response.follow_all(css="a.list")
        yield from response.follow_all(css=".card a", callback=self.parse_product)

    def parse_product(self, response):
        yield {
            "url": response.url,
            "name": response.css("h1::text").get(),
            "price": response.css(".price::text").get(),
        }
