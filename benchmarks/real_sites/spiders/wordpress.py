from scrapy import Request, Spider
from scrapy.linkextractors import LinkExtractor
from scrapy.spiders import CrawlSpider, Rule, SitemapSpider

from benchmarks.real_sites.spiders import DOMAINS, SITE_URL, words


def page(response):
    """A post gives its text, and an archive gives its excerpts, in either theme."""
    return {
        "url": response.url,
        "title": words(response.css("head title")),
        "text": words(response.css(".entry-content, .wp-block-post-excerpt")),
    }


class BlogCrawlSpider(CrawlSpider):
    name = "wordpress_crawl"
    allowed_domains = DOMAINS
    start_urls = [f"{SITE_URL}/"]
    links = LinkExtractor(deny=[r"/wp-", r"/feed/", r"\?"])
    rules = [Rule(links, callback="parse_page", follow=True)]

    def parse_page(self, response):
        yield page(response)


class BlogSitemapSpider(SitemapSpider):
    name = "wordpress_sitemap"
    allowed_domains = DOMAINS
    sitemap_urls = [f"{SITE_URL}/robots.txt"]
    sitemap_follow = [r"/wp-sitemap\.xml", r"/wp-sitemap-posts-post-"]

    def parse(self, response):
        yield page(response)


class BlogApiSpider(Spider):
    name = "wordpress_api"
    allowed_domains = DOMAINS
    posts_url = f"{SITE_URL}/wp-json/wp/v2/posts?per_page=10"
    start_urls = [posts_url]

    def parse(self, response, number=1):
        for post in response.json():
            yield {
                "id": post["id"],
                "url": post["link"],
                "title": post["title"]["rendered"],
                "html": post["content"]["rendered"],
            }
        if number < int(response.headers["X-WP-TotalPages"]):
            yield Request(f"{self.posts_url}&page={number + 1}", cb_kwargs={"number": number + 1})
