"""A spider for the pages that lie behind a site's search form.

`search_forms` tells which forms may be submitted, `queries` decides what to ask next, with words
from `vocabulary`, and `results` reads the answer. `spider` joins them with requests, and `memory`
keeps what a later run needs.
"""

from scrapy_fedfresh.spiders.forms.spider import FormSpider

__all__ = ["FormSpider"]
