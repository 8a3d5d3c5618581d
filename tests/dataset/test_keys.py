from dataclasses import dataclass
from datetime import date
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from scrapy_fedfresh.dataset.keys import key_of
from scrapy_fedfresh.dataset.values import fields_of


def key(item, *paths):
    return key_of({"": paths}, fields_of(item), type(item))


def test_different_parts_give_different_keys_that_any_store_takes():
    letters = ["a", "|", "\\", "\0", "\\x00", "\ud800", "\\ud800"]
    parts = [first + second for first in letters for second in ["", *letters]]
    keys = {key({"a": a, "b": b}, "a", "b") for a in parts for b in parts}
    assert len(keys) == len(parts) ** 2
    assert b"\0" not in "".join(keys).encode()


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(
    st.integers() | st.decimals() | st.dates() | st.uuids() | st.text("a1 |:é").filter(str.strip)
)
def test_a_key_is_the_text_of_its_value_even_in_a_list_of_one(value):
    assert key({"a": value}, "a") == key({"a": [value]}, "a") == str(value)


@pytest.mark.parametrize("value", [None, "", " \n", [], [None], [""], {}, float("nan")])
def test_an_empty_part_is_a_value_unless_all_are_empty(value):
    assert key({"a": 1, "b": value}, "a", "b") == "1|"
    assert key({"b": value}, "a", "b") is key({"b": value}, "b") is None


def test_zero_and_false_are_keys():
    assert [key({"a": value}, "a") for value in (0, False, Decimal(0))] == ["0", "false", "0"]


def test_a_path_leads_through_nested_items_unless_a_field_has_that_name():
    item = {"shop": [{"id": [7]}], "a.b": date(2030, 1, 2), "a": {"b": 1}, "text": "x"}
    assert key(item, "shop.id", "a.b") == "7|2030-01-02"
    assert key(item, "text.id") is key(item, "shop.name") is None


@dataclass
class Product:
    sku: str


class Book(Product):
    pass


def test_a_class_stands_for_its_subclasses_and_for_what_a_pipeline_made_of_it():
    setting, fields = {"Product": ("sku",)}, {"sku": "A1"}
    assert key_of(setting, fields, Book) == key_of(setting, fields, dict, Book) == "Product:A1"
    assert key_of(setting | {"Book": ("sku",)}, fields, Book) == "Book:A1"
    assert key_of(setting, fields, dict) is None
