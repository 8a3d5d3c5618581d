from scrapy.linkextractors import LinkExtractor
from scrapy.spiders import CrawlSpider, Rule, SitemapSpider

from benchmarks.real_sites.spiders import DOMAINS, SITE_URL, words


def page(response):
    return {
        "url": response.url,
        "title": words(response.css("article h1")),
        "text": words(response.css("article")),
    }


class DocsCrawlSpider(CrawlSpider):
    name = "mkdocs_crawl"
    allowed_domains = DOMAINS
    start_urls = [f"{SITE_URL}/"]
    rules = [Rule(LinkExtractor(), callback="parse_page", follow=True)]

    def parse_page(self, response):
        yield page(response)


class DocsSitemapSpider(SitemapSpider):
    name = "mkdocs_sitemap"
    allowed_domains = DOMAINS
    sitemap_urls = [f"{SITE_URL}/sitemap.xml"]

    def parse(self, response):
        yield page(response)
