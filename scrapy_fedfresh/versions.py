"""Which versions of Scrapy this release works with. It must import under any of them."""

import scrapy

from scrapy_fedfresh.errors import FedfreshError

#: The add-on uses parts of Scrapy that any minor release may change (``crawl.scrapy_internals``).
OLDEST, NEWEST = (2, 16), (2, 20)


def require_known_scrapy() -> None:
    found = scrapy.version_info[:2]
    if OLDEST <= found <= NEWEST:
        return
    oldest, newest = (f"{major}.{minor}" for major, minor in (OLDEST, NEWEST))
    other_cure = ", or upgrade scrapy-fedfresh" if found > NEWEST else ""
    raise FedfreshError(
        f"This release of scrapy-fedfresh works with Scrapy {oldest} to {newest}, but Scrapy "
        f'{scrapy.__version__} is installed. Run `pip install "scrapy=={newest}.*"`{other_cure}.'
    ) from None
