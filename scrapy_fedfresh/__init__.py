"""A Scrapy add-on that learns when pages change and recrawls them accordingly."""

from scrapy_fedfresh.addon import Addon
from scrapy_fedfresh.errors import PageGone

__all__ = ["Addon", "PageGone"]
