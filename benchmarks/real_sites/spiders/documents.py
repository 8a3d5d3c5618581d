from benchmarks.real_sites.spiders import SITE_URL
from scrapy_fedfresh.spiders import DocumentSpider


class Docs(DocumentSpider):
    name = "mkdocs_documents"
    start_urls = [f"{SITE_URL}/"]


class Blog(DocumentSpider):
    name = "wordpress_documents"
    start_urls = [f"{SITE_URL}/"]


class Wiki(DocumentSpider):
    name = "mediawiki_documents"
    start_urls = [f"{SITE_URL}/wiki/Main_Page"]
