from scrapy_fedfresh.settings.values import parse_positive

__all__ = ["parse_positive"]
