"""Fields that a callback works out from the clock are told from those that the site changes."""

from datetime import date, timedelta

import pytest

from tests.harness.daily import by_name, requested
from tests.harness.dataset import signalled
from tests.harness.shop import catalogue, product_html
from tests.harness.site import Reply

pytestmark = pytest.mark.crawl

PATHS = list(catalogue(20))
AGO = '"posted": str(date.today() - timedelta(days=int(text.split()[0])))'
IS_OVER = '"offer": "over" if date.today() >= date.fromisoformat(text) else "on"'


def spider(fields):
    """Return a spider whose items have *fields*, which may use the ``text`` of a page's note."""
    return f"""
import time
from datetime import UTC, date, datetime, timedelta

class Shop(Base):
    def parse(self, response):
        yield from response.follow_all(css="a")
        if text := response.css(".note::text").get():
            yield product(response) | {{{fields}}}
"""


def serve_notes(site, note, paths=PATHS):
    site.links("/", paths)
    for path in paths:
        site.route(
            path, lambda hit: Reply(product_html(hit.path, 1, f'<p class="note">{note()}</p>'))
        )


def values(daily, field):
    return [row[field] for row in daily.rows.values()]


def test_a_scrape_time_is_no_change(daily, site):
    stamping = spider(
        '"at": datetime.now(UTC).isoformat(), "on": str(date.today()), "epoch": time.time()'
    )
    serve_notes(site, lambda: "a note")
    first = daily.crawl(stamping)
    assert {item["on"] for item in first.items} == {str(daily.today)}
    assert abs(date.fromisoformat(first.items[0]["at"][:10]) - daily.today) <= timedelta(days=1)
    for _ in range(3):
        run = daily.crawl(stamping)
        assert (run.items, signalled(run)) == ([], [])
    assert run.stats.get("fedfresh/reused", 0) > 0


def test_a_sites_own_field_that_shows_todays_date_follows_the_site(daily, site):
    serve_notes(site, lambda: daily.today, paths=["/"])
    for _ in range(4):
        daily.crawl(spider('"updated": text'))
        assert values(daily, "updated") == [str(daily.today)]


def test_a_date_from_three_days_ago_never_moves_and_costs_no_fetches(daily, site):
    posted = daily.today - timedelta(days=2)
    serve_notes(site, lambda: f"{(daily.today - posted).days} days ago")
    daily.crawl(spider(AGO))
    for _ in range(4):
        run = daily.crawl(spider(AGO))
        assert (run.items, values(daily, "posted")) == ([], [str(posted)] * 20)
    assert len(requested(run, "/p")) < 15
    assert run.stats.get("fedfresh/reused", 0) > 0


def test_an_offer_is_over_on_its_day(daily, site):
    ends = daily.today + timedelta(days=5)
    serve_notes(site, lambda: ends)
    daily.settle(spider(IS_OVER), days=4)
    assert values(daily, "offer") == ["on"] * 20
    run = daily.crawl(spider(IS_OVER))
    assert values(daily, "offer") == ["over"] * 20
    assert len(requested(run, "/p")) < 15


def test_a_snapshot_has_only_values_that_a_stock_run_gives(daily, project, site):
    project.settings["FEDFRESH_EMIT"] = "snapshot"
    both = spider(f'{AGO}, "on": str(date.today())')
    posted = daily.today - timedelta(days=2)
    serve_notes(site, lambda: f"{(daily.today - posted).days} days ago")
    run = daily.settle(both, days=4)
    assert by_name(run.items) == by_name(project.stock(both).items)
    assert len(run.items) == 20
