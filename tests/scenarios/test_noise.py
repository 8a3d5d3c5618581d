"""Differences that are no change."""

import pytest

from tests.change.pdfs import pdf, showing

pytestmark = pytest.mark.crawl

NOTICES = """
class Hours:
    def __init__(self, closes):
        self.closes, self.itself = closes, self

class Plain:
    def process_item(self, item):
        return item | {"hours": item["hours"].closes} if "hours" in item else item

class Shop(Base):
    custom_settings = {"ITEM_PIPELINES": {Plain: 1}}

    def parse(self, response):
        if response.body.startswith(b"%PDF"):
            return
        yield from response.follow_all(css="a")
        if about := response.css(".about::text").get():
            yield {"about": about}
        if closes := response.css("script::text").get():
            yield {"hours": Hours(closes)}
"""


def test_only_real_changes_count_beside_patterns_pdf_dates_and_plain_objects(site, project):
    project.settings["FEDFRESH_IGNORE_PATTERNS"] = [r"\d+ hours ago"]
    site.links("/", ["/item", "/text", "/notice.pdf", "/hours"])

    def crawl(day, price):
        posted = f"Oak at {price}. Posted {day} hours ago"
        site.page("/item", f'<p class="about">{posted}</p>')
        site.page("/text", f"<p>{posted}</p>")
        site.page("/hours", f"<p>Hours</p><script>{price}</script>")
        notice = pdf([showing(f"Oak at {price}")], year=2020 + day)
        site.page("/notice.pdf", notice, content_type="application/pdf")
        run = project.crawl(NOTICES)
        return run.items, run.signals("page_changed")

    crawl(1, 5)
    assert crawl(2, 5) == ([], [])
    assert crawl(3, 6) == (
        [{"about": "Oak at 6. Posted 3 hours ago"}, {"hours": "6"}],
        ["/hours", "/item", "/notice.pdf", "/text"],
    )
