"""What status, the report, explain and verify say of hints."""

import json

import pytest

from tests.harness.project import only_due
from tests.harness.shop import SHOP, product_html
from tests.harness.sitemaps import DatedShop, serve, urlset
from tests.scenarios.test_cards import SPIDER, Shop, products
from tests.scenarios.test_found_sources import name_sitemaps

pytestmark = pytest.mark.crawl

# The attribute's name would act on a terminal and on a page.
CARD = '<b>{price} EUR</b><i data-\u202e&amp="{views}">seen {views} times</i>'
PRICE_CUES = ["b #EUR", "price, unlike the item's"]


def explained(project, path):
    return json.loads(project.command("explain", "shop", project.site.url + path, "--json").stdout)


def report(project):
    project.command("report", "shop", "-o", "report.html")
    return (project.path / "report.html").read_text()


def test_each_command_tells_of_trusted_cards(project, site):
    shop = Shop(project, 60, CARD)
    assert project.status()["hints"]["cards"]["trusted"] == 1
    assert explained(project, "/?page=3")["as_list"] == {"pages": 10, "polled": True}
    shop.teach()
    run = shop.day(["/p059"])

    hints = project.status()["hints"]
    [host] = hints["by_host"]
    [kind] = [kind for kind in host["cards"] if kind["pages"] == 60]
    assert (kind["trust"], sorted(kind["believed"])) == ("trusted", PRICE_CUES)
    assert kind["name"].endswith("> li")
    assert "i #" in kind["ignored"]
    saved = hints["saved"]
    assert saved["readings"] == 6
    assert saved["confirmed"] <= 60 - len(products(run))
    assert 0 < saved["fetches"] <= saved["confirmed"] - 6
    table, page = project.command("status", "shop", "--detail").stdout, report(project)
    for shown in (table, page):
        assert f"about {saved['fetches']} fetches" in shown
        assert "b #EUR" in shown
        assert "\u202e" not in shown
    assert "&gt; li" in page
    metrics = project.command("status", "shop", "--prometheus").stdout
    assert 'fedfresh_hint_card_kinds{state="shop",trust="trusted"} 1.0' in metrics

    # New products push this one to the next list page, and a rule keeps it waiting.
    shop.add(3)
    shop.day(["/p040"], {"FEDFRESH_RULES": [{"match": "p040", "min_interval": 10 * 86_400}]})
    called = explained(project, "/p040")
    assert called["reason"].startswith("its card on a list has changed")
    assert sorted(part["name"] for part in called["moved"] if part["believed"]) == PRICE_CUES
    voucher = called["vouched_by"]
    assert (voucher["url"], voucher["by"]) == (site.url + "/?page=2", "card")
    assert "Moved, but noise" in project.command("explain", "shop", called["url"]).stdout
    of_list = project.command("explain", "shop", site.url + "/?page=2").stdout
    assert "it is a list, which every run reads" in of_list
    assert "it has the cards of 10 pages, and is read for its cards" in of_list

    site.page("/p050", product_html("Renamed", 10))
    shop.prices["/p051"] += 1
    found = json.loads(project.command("verify", "shop", "--json", fails=True).stdout)
    causes = {x["url"].removeprefix(site.url): x["cause"] for x in found["out_of_date"]}
    assert "does not show the change in name" in causes["/p050"]
    assert "so has its card" in causes["/p051"]


def test_cards_that_earn_no_trust_save_nothing(project):
    shop = Shop(project, 60, "<b>Seen {views} times</b>")
    # A default run may leave some of these for the next, and the cards' trial would end later.
    shop.day(list(shop.prices)[:10], only_due(r"/p\d"))
    shop.teach()
    hints = project.status()["hints"]
    kind = hints["by_host"][0]["cards"][0]
    assert (kind["trust"], kind["pages"], kind["name"]) == ("untrusted", 60, "ul > li")
    assert hints["saved"]["fetches"] == 0
    assert not explained(project, "/?page=2")["as_list"]["polled"]
    project.crawl(SPIDER, {"FEDFRESH_AUTO_HINTS": False})
    assert project.status()["hints"]["by_host"] == []


def test_each_source_is_shown_with_its_trust_or_with_why_it_was_dropped(project, site):
    project.settings = {"FEDFRESH_MIN_INTERVAL": 0, "ROBOTSTXT_OBEY": True}
    DatedShop(site, 20)
    site.shop({f"/p{number:03}": 1 for number in range(23)})  # three are in no sitemap
    serve(site, "/sitemap-of-others.xml", urlset({}))
    name_sitemaps(site, "/sitemap.xml", "/sitemap-of-others.xml")
    project.crawl(SHOP)
    hints = project.status()["hints"]
    [source] = hints["by_host"][0]["sources"]
    assert (source["url"], source["pages"]) == (site.url + "/sitemap.xml", 20)
    assert (source["trust"], source["found"]) == ("trusted", True)
    assert [x["url"] for x in hints["dropped"]] == [site.url + "/sitemap-of-others.xml"]
    for shown in (project.command("status", "shop", "--detail").stdout, report(project)):
        assert "/sitemap.xml (found on the site)" in shown
        assert "/sitemap-of-others.xml" in shown
    voucher = explained(project, "/p003")["vouched_by"]
    assert (voucher["url"], voucher["by"]) == (source["url"], "date")


def test_subpages_are_shown_to_follow_the_pages_above_them(project, site):
    paths = [f"/p{number}" for number in range(8)]
    rules = [{"match": r"/p\d$", "max_interval": 0}, {"match": "/p0/", "min_interval": 3600}]
    project.settings = {"FEDFRESH_RULES": rules, "FEDFRESH_BETA": 1000, "FEDFRESH_MIN_INTERVAL": 0}
    site.links("/", paths)
    for price in (1, 2):
        for path in paths:
            site.page(path, product_html(path, price, f'<a href="{path}/stock">Stock</a>'))
            site.product(f"{path}/stock", price)
        project.crawl(SHOP)
    assert project.status()["hints"]["by_host"][0]["subpages"]["called"]
    assert explained(project, "/p0/stock")["reason"].startswith("the page above it has changed")
