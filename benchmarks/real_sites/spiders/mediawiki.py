from urllib.parse import urlencode

from scrapy import Request, Spider
from scrapy.linkextractors import LinkExtractor
from scrapy.spiders import CrawlSpider, Rule, SitemapSpider

from benchmarks.real_sites.spiders import DOMAINS, SITE_URL, words


def article(response):
    """A renamed page answers at its old URL too, so its title is what tells it from others."""
    return {
        "title": words(response.css("#firstHeading")),
        "text": words(response.css(".mw-parser-output")),
    }


class WikiCrawlSpider(CrawlSpider):
    name = "mediawiki_crawl"
    allowed_domains = DOMAINS
    start_urls = [f"{SITE_URL}/wiki/Main_Page"]
    rules = [
        Rule(LinkExtractor(allow=r"/wiki/Category:")),
        Rule(LinkExtractor(allow=r"/wiki/[^:?]+$"), callback="parse_article", follow=True),
    ]

    def parse_article(self, response):
        yield article(response)


class WikiSitemapSpider(SitemapSpider):
    name = "mediawiki_sitemap"
    allowed_domains = DOMAINS
    sitemap_urls = [f"{SITE_URL}/robots.txt"]
    sitemap_follow = [r"/sitemap-index-", r"-NS_0-"]

    def parse(self, response):
        yield article(response)


class WikiApiSpider(Spider):
    name = "mediawiki_api"
    allowed_domains = DOMAINS
    query = {
        "action": "query",
        "format": "json",
        "formatversion": 2,
        "generator": "allpages",
        "gapfilterredir": "nonredirects",
        "gaplimit": 20,
        "prop": "revisions",
        "rvprop": "content",
        "rvslots": "main",
    }

    async def start(self):
        yield self.request({})

    def request(self, cursor):
        return Request(f"{SITE_URL}/api.php?{urlencode(self.query | cursor)}")

    def parse(self, response):
        answer = response.json()
        for page in answer["query"]["pages"]:
            wikitext = page["revisions"][0]["slots"]["main"]["content"]
            yield {"id": page["pageid"], "title": page["title"], "wikitext": wikitext}
        if "continue" in answer:
            yield self.request(answer["continue"])
