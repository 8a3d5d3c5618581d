from scrapy import Spider
from scrapy.linkextractors import LinkExtractor
from scrapy.spiders import CrawlSpider, Rule

from benchmarks.real_sites.spiders import DOMAINS, SITE_URL, words

NEXT_PAGE = "(//ul[contains(@class, 'pagination')])[1]/li[last()]/a[starts-with(@href, '?')]"


class PostsSpider(Spider):
    name = "machina_posts"
    allowed_domains = DOMAINS
    start_urls = [f"{SITE_URL}/"]

    def parse(self, response):
        yield from response.follow_all(css="a.forum-name-link", callback=self.parse_forum)

    def parse_forum(self, response):
        yield from response.follow_all(css="a.topic-name-link", callback=self.parse_topic)
        yield from response.follow_all(xpath=NEXT_PAGE, callback=self.parse_forum)

    def parse_topic(self, response):
        for post in response.css(".post"):
            yield {
                "id": int(post.attrib["id"]),
                "topic": words(response.css("h1")),
                "author": words(post.css(".username")),
                "text": words(post.css(".post-content")),
            }
        yield from response.follow_all(xpath=NEXT_PAGE, callback=self.parse_topic)


class ForumCrawlSpider(CrawlSpider):
    name = "machina_crawl"
    allowed_domains = DOMAINS
    start_urls = [f"{SITE_URL}/"]
    #: Other addresses of pages that the crawl reaches anyway.
    aliases = [r"\?post=", r"\?page=1$"]
    rules = [
        Rule(LinkExtractor(allow=r"/topic/", deny=aliases), "parse_topic", follow=True),
        Rule(LinkExtractor(allow=r"/forum/", deny=[*aliases, r"/feeds/"])),
    ]

    def parse_topic(self, response):
        yield {
            "url": response.url,
            "title": words(response.css("h1")),
            "text": words(response.css(".post-content")),
        }
