from scrapy_fedfresh.spiders import DocumentSpider


class DocsSpider(DocumentSpider):
    name = "docs"
