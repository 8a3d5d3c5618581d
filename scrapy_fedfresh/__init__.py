"""A Scrapy add-on that learns when pages change and recrawls them accordingly."""

from scrapy_fedfresh.addon import Addon
from scrapy_fedfresh.errors import PageGone
from scrapy_fedfresh.masking import mask_logs

__all__ = ["Addon", "PageGone"]

mask_logs(__name__)
