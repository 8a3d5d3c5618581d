from scrapy.linkextractors import LinkExtractor
from scrapy.spiders import CrawlSpider, Rule, SitemapSpider

from benchmarks.real_sites.spiders import DOMAINS, SITE_URL, words


def pages(response):
    """A page that does not exist answers 200, with an offer to create it."""
    if not response.css(".dokuwiki.notFound"):
        yield {
            "id": words(response.css(".pageId")),
            "title": words(response.css(".page h1")),
            "text": words(response.css(".page")),
        }


class NotesCrawlSpider(CrawlSpider):
    name = "dokuwiki_crawl"
    allowed_domains = DOMAINS
    start_urls = [f"{SITE_URL}/doku.php"]
    rules = [Rule(LinkExtractor(allow=r"/doku\.php\?id=[^&]+$"), "parse_page", follow=True)]

    def parse_page(self, response):
        yield from pages(response)


class NotesSitemapSpider(SitemapSpider):
    name = "dokuwiki_sitemap"
    allowed_domains = DOMAINS
    sitemap_urls = [f"{SITE_URL}/doku.php?do=sitemap"]

    def parse(self, response):
        yield from pages(response)
