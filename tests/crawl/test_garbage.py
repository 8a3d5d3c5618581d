import pytest

SPIDER = """
import gc
from scrapy import signals

class Shop(Base):
    def parse(self, response):
        self.crawler.signals.connect(self.look, signals.engine_stopped)
        self.look()

    def look(self):
        record("frozen", gc.get_freeze_count() > 10_000)
"""


@pytest.mark.crawl
@pytest.mark.parametrize(("prelude", "stays"), [("", False), ("gc.freeze()", True)])
def test_a_crawl_leaves_the_collector_as_it_found_it(project, site, prelude, stays):
    site.page("/")
    assert project.crawl(SPIDER + prelude).events("frozen") == [True, stays]
