"""The ``FEDFRESH_*`` settings, checked and parsed once.

``table`` lists every setting with its default and its parser from ``values``, and refuses names
that it does not know. ``config`` checks the values against each other and makes the frozen
``Config`` that the rest of the package reads. ``naming`` derives a state's name.

A new setting takes a row in ``table``, a field in ``config`` and a row in the reference.
"""

from scrapy_fedfresh.settings.config import Config
from scrapy_fedfresh.settings.values import parse_budget, parse_duration

__all__ = ["Config", "parse_budget", "parse_duration"]
