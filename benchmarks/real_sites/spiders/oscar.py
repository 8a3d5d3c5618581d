from scrapy import Spider
from scrapy.linkextractors import LinkExtractor
from scrapy.spiders import CrawlSpider, Rule

from benchmarks.real_sites.spiders import DOMAINS, SITE_URL, words


def product(response):
    return {
        "sku": response.xpath("//th[.='UPC']/following-sibling::td/text()").get(),
        "title": words(response.css(".product_main h1")),
        "price": float(response.css(".product_main .price_color::text").re_first(r"[\d.]+")),
    }


class PricesSpider(Spider):
    name = "oscar_prices"
    allowed_domains = DOMAINS
    start_urls = [f"{SITE_URL}/catalogue/"]

    def parse(self, response):
        yield from response.follow_all(css="aside a[href*='/category/']", callback=self.parse_list)

    def parse_list(self, response):
        yield from response.follow_all(css=".product_pod h3 a", callback=self.parse_product)
        next_page = "//a[normalize-space()='next']"
        yield from response.follow_all(xpath=next_page, callback=self.parse_list)

    def parse_product(self, response):
        yield self.item(response)
        variants = "//h2[.='Variants:']/following-sibling::a"
        yield from response.follow_all(xpath=variants, callback=self.parse_product)

    def item(self, response):
        return product(response)


class DetailsSpider(PricesSpider):
    name = "oscar_details"

    def item(self, response):
        stock = response.css(".product_main .availability").re_first(r"(\d+) available", "0")
        description = words(response.css("#product_description + p"))
        return product(response) | {"stock": int(stock), "description": description}


class SlowFieldsSpider(DetailsSpider):
    name = "oscar_slow_fields"


class ShopCrawlSpider(CrawlSpider):
    name = "oscar_crawl"
    allowed_domains = DOMAINS
    start_urls = [f"{SITE_URL}/catalogue/"]
    rules = [
        Rule(LinkExtractor(allow=r"/catalogue/[\w-]+_\d+/$"), "parse_product", follow=True),
        Rule(LinkExtractor(allow=r"/catalogue/", deny=[r"/reviews/", r"selected_facets"])),
    ]

    def parse_product(self, response):
        yield product(response)
