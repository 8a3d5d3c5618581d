"""Generic spiders, in the manner of Scrapy's own. They use only the add-on's public surface."""

from scrapy_fedfresh.spiders.documents.spider import DocumentSpider
from scrapy_fedfresh.spiders.forms.spider import FormSpider

__all__ = ["DocumentSpider", "FormSpider"]
