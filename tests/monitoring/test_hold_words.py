"""Holds in words."""

from scrapy_fedfresh.monitoring.holds import Cure, describe, held_items
from scrapy_fedfresh.storage.holds import Hold

PRICES = Hold("pages", "empty", "a.com", "Offer", field="price", count=30, total=40)
ROWS = Hold("mirror", "gone", "shop", count=2000, total=2000, examples=("a", "b"), is_estimate=True)


def test_a_hold_is_one_sentence():
    assert describe(PRICES) == (
        "30 of 40 items of class Offer on a.com would have no value in the field 'price'."
    )
    assert describe(ROWS) == (
        "About 2,000 of 2,000 rows in the mirror's table shop would be removed, such as a, b."
    )


def test_the_cure_names_the_causes_and_every_way_out():
    cure = Cure("shop", "shop-0123456789ab", 86_400).of(Hold("pages", "gone", "a.com"))
    assert "skips what its own back end already has" in cure
    assert "`scrapy fedfresh approve shop` with the crawl's -a" in cure
    assert "after 1970-01-02 00:00 UTC" in cure
    assert "UNLINKED=keep" in Cure("shop", "shop", None).of(Hold("pages", "archived", "a.com"))


def test_an_item_with_two_faults_counts_once():
    assert held_items([PRICES, Hold("pages", "same", "a.com", "Offer", count=20), ROWS]) == 2030
