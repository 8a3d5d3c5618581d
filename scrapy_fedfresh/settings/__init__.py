"""The ``FEDFRESH_*`` settings, checked and parsed once."""

from scrapy_fedfresh.settings.config import Config
from scrapy_fedfresh.settings.values import parse_budget, parse_duration

__all__ = ["Config", "parse_budget", "parse_duration"]
