from scrapy_fedfresh.settings.values import is_url

__all__ = ["is_url"]
