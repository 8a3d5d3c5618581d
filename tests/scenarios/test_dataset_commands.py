"""Reading the dataset: ``export``, ``changes --items`` and ``history``."""

import csv
import json

import pytest

from tests.harness.dataset import KEY, LISTS, replayed, serve_list, table

pytestmark = pytest.mark.crawl

CLASSES = """
from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal
from scrapy.exporters import JsonLinesItemExporter

class Product(scrapy.Item):
    shop = scrapy.Field()
    sku = scrapy.Field()
    price = scrapy.Field(serializer=lambda price: f"{price:.2f} €", unit="EUR")
    tags = scrapy.Field()
    never = scrapy.Field()

@dataclass
class Review:
    sku: str
    day: date = field(metadata={"serializer": lambda day: day.strftime("%d.%m.%Y")})

class WithUnits(JsonLinesItemExporter):
    def serialize_field(self, field, name, value):
        return [str(value), field.get("unit")]

class Shop(Base):
    def parse(self, response):
        yield Product(tags=["new", "grün"], price=Decimal("9.5"), sku="a|b", shop=7)
        if self.settings.getbool("MORE"):
            yield Review("7|a\\\\|b", date(2026, 3, 1))
            yield {"sku": "odd", "=A1": "=1+1", "n": -5, "s": "-5.5",
                   "t": " @x\\x1b[2J", "b": b"-x"}
"""


def events(project, *args):
    lines = project.command("changes", "shop", "--items", *args).stdout.splitlines()
    return list(map(json.loads, lines))


def exported(project, *args):
    lines = project.command("export", "shop", "-o", "-", *args).stdout.splitlines()
    return {item["name"]: item for item in map(json.loads, lines)}


def refusal(project, verb, *args):
    run = project.command(verb, "shop", *args, fails=True)
    assert (run.status, run.stdout, run.log.count("\n")) == (1, "", 1)
    return run.log


def history(project, *key):
    return json.loads(project.command("history", "shop", *key, "--json").stdout)


def test_the_present_and_the_past_can_be_read(site, project, state):
    project.settings |= KEY
    first, second = {"a": 1, "b": 2, "c": 3}, {"a": 5, "c": 3, "d": 4}
    serve_list(site, first)
    project.crawl(LISTS)
    follower = project.scrapy("fedfresh", "changes", "shop", "--items", "--since", "2", "-f")
    serve_list(site, second)
    project.crawl(LISTS)

    log = events(project)
    follower.wait_until(lambda: follower.stdout.count("\n") == 4).kill()
    assert list(map(json.loads, follower.stdout.splitlines())) == log[2:]
    assert events(project, "--since", log[3]["time"], "--limit", "2") == log[3:5]
    assert exported(project) == replayed(log) == table(second)
    assert exported(project, "--at", log[2]["time"]) == table(first)
    assert exported(project, "--at", "4") == replayed(log[:4])
    assert history(project, "a")["events"] == [x for x in log if x["key"] == "a"]


def test_what_is_not_known_is_refused(site, project):
    serve_list(site, {"a": 1, "b": 2})
    project.crawl(LISTS)
    assert "Set FEDFRESH_ITEM_KEY" in refusal(project, "export", "-o", "items.jl")
    project.settings |= KEY | {"FEDFRESH_HISTORY": "1d"}
    project.crawl(LISTS)
    project.days_ahead = 2
    serve_list(site, {"a": 5, "b": 2})
    project.crawl(LISTS)

    assert "FEDFRESH_HISTORY" in refusal(project, "export", "-o", "items.jl", "--at", "3d")
    assert "csv, jl" in refusal(project, "export", "-o", "items.xlsx")
    assert not list(project.path.glob("items*"))
    assert "1 to 2 are no longer" in refusal(project, "changes", "--items", "--since", "0")
    assert "past the end" in refusal(project, "changes", "--items", "--since", "4")
    assert "no item with the key 'z'" in refusal(project, "history", "z")
    assert [event["cursor"] for event in events(project, "--since", "1h")] == [3]
    assert exported(project, "--at", "1h") == table({"a": 1, "b": 2})
    text = project.command("history", "shop", "a").stdout
    assert 'changed  price  "1" -> "5"' in text
    assert "Earlier changes" in text


def test_an_export_equals_a_stock_feed_and_text_stays_text(site, project):
    site.page("/", "<p>Shop</p>")
    project.settings |= {
        "FEDFRESH_ITEM_KEY": {"Product": ["shop", "sku"], "Review": ["sku"], "dict": ["sku"]},
        "FEED_EXPORTERS": {"units": "shop_spider.WithUnits"},
        "FEED_EXPORT_ENCODING": "cp1252",
        "FEED_EXPORT_INDENT": 2,
        "ITEM_PIPELINES_BASE": {},
    }
    formats = ["json", "csv", "xml", "units"]
    project.crawl(CLASSES, args=[word for name in formats for word in ("-O", f"stock.{name}")])
    for name in formats:
        project.command("export", "shop", "-o", f"out/{name}:{name}")
        ours, stock = project.path / "out" / name, project.path / f"stock.{name}"
        assert ours.read_bytes() == stock.read_bytes()
    assert history(project, "7", "a|b")["key"] == r"Product:7|a\|b"

    project.crawl(CLASSES, {"MORE": True, "FEDFRESH_FULL": True})
    before = (project.path / "stock.csv").read_bytes()
    ascii_only = ["-o", "stock.csv", "-s", "FEED_EXPORT_ENCODING=ascii"]
    assert "cannot write the item 'Product:7" in refusal(project, "export", *ascii_only)
    assert (project.path / "stock.csv").read_bytes() == before

    project.settings["FEED_EXPORT_ENCODING"] = "utf-8"
    lines = project.command("export", "shop", "-o", "-:csv").stdout.splitlines()
    odd, review, _ = sorted(csv.DictReader(lines), key=lambda row: (not row["n"], not row["day"]))
    assert review["day"] == "01.03.2026"
    cells = [odd[name] for name in ("'=A1", "n", "s", "t", "b")]
    assert cells == ["'=1+1", "-5", "-5.5", "' @x\x1b[2J", "'-x"]
    chosen = project.command("export", "shop", "-o", "-", settings={"FEED_EXPORT_FIELDS": "b"})
    assert sorted(chosen.stdout.splitlines()) == ['{"b": "LXg="}', "{}", "{}"]
    assert "\x1b" not in project.command("history", "shop", "odd").stdout
    assert "Give one of them in full" in refusal(project, "history", '[7, "a|b"]')


def test_verify_works_with_a_key_and_whole_runs_and_delivers_nothing(site, project):
    project.settings |= KEY | {"FEDFRESH_EMIT": "snapshot", "FEDFRESH_MIRROR": "sqlite:///copy.db"}
    serve_list(site, {"a": 1, "b": 2, "c": 3}, size=2)
    project.crawl(LISTS)
    project.command("verify", "shop")

    copy = (project.path / "copy.db").read_bytes()
    serve_list(site, {"a": 1, "b": 2, "c": 4}, size=2)
    report = json.loads(project.command("verify", "shop", "--json", fails=True).stdout)
    assert [page["fields"] for page in report["out_of_date"]] == [["price"]]
    assert (project.path / "copy.db").read_bytes() == copy
    dataset = project.status()["dataset"]
    assert (dataset["items"], dataset["cursor"], dataset["mirror"]["events_behind"]) == (3, 3, 0)
