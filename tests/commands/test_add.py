from urllib.parse import quote

import pytest

from tests.harness.shop import SHOP, catalogue

pytestmark = pytest.mark.crawl


def test_the_named_column_of_a_windows_1252_table_is_crawled(project, site):
    path = quote("/bücher")
    site.shop(catalogue(1))
    site.product(path, 7)
    project.write_spider(SHOP)
    table = f"Old;New;weight\r\n{site.url}/news;{site.url}/bücher;350 g\r\n"
    (project.path / "moved.csv").write_text(table, "cp1252")

    assert "--column" in project.command("add", "shop", "moved.csv", fails=True).log
    added = project.command("add", "shop", "moved.csv", "--column", "New")
    assert added.stdout.startswith("Added 1 page, and skipped 0.")
    assert {item["name"]: item["price"] for item in project.crawl(SHOP).items}[path] == "7"


def test_a_url_that_is_given_as_an_argument_keeps_its_commas(project, site):
    project.write_spider(SHOP)
    project.command("add", "shop", url := f"{site.url}/list,2")
    assert url in project.command("explain", "shop", url).stdout
