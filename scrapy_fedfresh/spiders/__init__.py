"""Generic spiders, in the manner of Scrapy's own.

They work with or without the add-on, and speak to it as any spider does: by settings and meta keys.
"""

from scrapy_fedfresh.spiders.documents.spider import DocumentSpider
from scrapy_fedfresh.spiders.forms.spider import FormSpider

__all__ = ["DocumentSpider", "FormSpider"]
