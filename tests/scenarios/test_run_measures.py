"""The line that ends a run, and the advice that follows from what runs have measured."""

import json
from threading import Event

import pytest
from parsel import Selector

from tests.harness.shop import SHOP, catalogue, product_html
from tests.harness.site import Reply
from tests.harness.workers import shared
from tests.scenarios.test_clocks import SHIFTED, set_clock

pytestmark = pytest.mark.crawl

WITH_STEPS = """
class Shop(Base):
    def parse(self, response):
        yield from response.follow_all(css="a", callback=self.parse_product)

    def parse_product(self, response):
        yield product(response)
        yield Request(SITE + "/stock", self.parse_stock, dont_filter=True)

    def parse_stock(self, response):
        pass
"""


def with_field(name):
    return SHOP.replace(
        "product(response)", f'product(response) | {{"{name}": response.css("i::text").get()}}'
    )


def test_a_run_is_set_against_a_stock_run_with_its_steps_and_redirects(state, project, site):
    project.settings |= {"FEDFRESH_MAX_INTERVAL": "90d", "FEDFRESH_MIN_INTERVAL": "1h"}
    project.settings |= {"FEDFRESH_ITEM_KEY": "name", "ROBOTSTXT_OBEY": True}
    site.shop(catalogue(5))
    site.page("/stock")
    site.page("/p000", status=301, headers={"Location": "/moved"})
    site.product("/moved", 1)
    first = project.crawl(WITH_STEPS)
    stock = len(first.hits)
    assert f": {stock} requests against about {stock} for a stock run (100%)." in first.summary
    assert "Items: 5 added, 0 changed, 0 removed." in first.summary
    assert "Little was saved: a first crawl" in first.summary

    second = project.crawl(WITH_STEPS)
    measures = [second.stats[f"fedfresh/run/{name}"] for name in ("requests", "stock_requests")]
    assert measures == [len(second.hits), stock]
    assert "Little" not in second.summary
    assert [run["cause"] for run in project.status()["runs"]] == ["first_crawl", None]
    assert f"against about {stock} for" in project.command("status", "shop").stdout


def four_days(project, site, field, words=""):
    """Change a field on a third of the pages each day, and return the last run."""
    project.settings, paths = {}, list(catalogue(40))
    site.links("/", paths)
    for day in range(4):
        for number, path in enumerate(paths):
            site.page(path, product_html(path, 1, f"<i>{words}{(day + number) // 3}</i>"))
        set_clock(project, (day - 3) * 86_400)
        run = project.crawl(SHIFTED + with_field(field))
    return run


def test_running_text_is_not_blamed_for_the_fetches(project, site):
    run = four_days(project, site, "text", "Some words. " * 20)
    assert run.stats["fedfresh/run/cause"] != "field"
    assert "FIELD_MAX_AGE" not in str(project.status()["advice"])


def test_a_field_that_causes_most_fetches_is_named_with_its_saving(project, site):
    run = four_days(project, site, "stock")
    assert "Little was saved: changes to 'stock'" in run.summary
    status = project.status()
    assert any(
        """FEDFRESH_FIELD_MAX_AGE='{"stock":"7d"}' would save""" in x for x in status["advice"]
    )
    recent = status["recent_runs"]
    assert 0 <= recent["out_of_date"] <= recent["sampled"] > 0

    found = json.loads(project.command("report", "shop", "-o", "report.html", "--json").stdout)
    assert found["recent_runs"] == recent
    titles = Selector((project.path / "report.html").read_text()).css("h2::text").getall()
    assert titles[:2] == ["Requests saved in 3 recent runs", "Changes found"]


def test_the_text_of_archive_pages_is_never_called_noise(project, site):
    posts = ["Pruning roses", "Sowing beans", "Dividing irises", "Lifting dahlias"]
    for day, post in enumerate(posts, 1):
        site.page("/", product_html("Archive", 1, f"<i>{day} May: {post}</i>"))
        project.crawl(with_field("text"))
    status = project.status()
    [page] = status["restless"]
    assert (page["is_content"], page["setting"], page["pattern_setting"]) == (True, None, None)
    assert status["advice"] == []
    assert "IGNORE" not in project.command("status", "shop", "--detail").stdout


def test_the_parts_of_workers_on_shards_add_up_to_one_run(project, site, redis_server):
    project.settings |= shared(redis_server, shards=4)
    site.shop(catalogue(8))
    gate = Event()
    site.route("/p000", lambda hit: gate.wait(60) and Reply(product_html(hit.path, 1)))
    first = project.start(SHOP)
    first.wait_until(lambda: any(hit.path == "/p001" for hit in site.hits))
    second = project.start(SHOP)
    second.wait_until(lambda: second.lines("INFO", "^Spider opened"))
    gate.set()
    assert "by this worker" in second.wait().summary
    first.wait()
    [run] = project.status()["runs"]
    assert (run["requests"], run["pages"]["new"]) == (len(site.hits), 9)
