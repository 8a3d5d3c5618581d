from scrapy_fedfresh.dates import DAY_S, format_time, parse_time

__all__ = ["DAY_S", "format_time", "parse_time"]
