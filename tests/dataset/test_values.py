import json
from collections import OrderedDict, namedtuple
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from enum import Enum, IntEnum, StrEnum
from pathlib import PurePosixPath

import attrs
import numpy as np
import pytest
import scrapy
from hypothesis import given, settings
from hypothesis import strategies as st
from itemloaders import ItemLoader

from scrapy_fedfresh.dataset.values import fields_of, for_json, pack, unpack
from scrapy_fedfresh.errors import CorruptError

quick = settings(max_examples=100, derandomize=True, deadline=None, database=None)

TEXT = st.text(st.characters(exclude_categories=()), max_size=5)
ZONES = st.sampled_from([None, UTC, timezone(timedelta(hours=-3, minutes=-30))])
VALUES = st.recursive(
    st.one_of(
        *(st.none(), st.booleans(), st.floats(), TEXT, st.binary(max_size=5), st.uuids()),
        *(st.integers(), st.integers(-(2**70), 2**70), st.decimals(), st.dates()),
        *(st.datetimes(timezones=ZONES), st.times(timezones=ZONES)),
    ),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=6,
)


def stored(item):
    return unpack(pack(fields_of(item)))


@quick
@given(st.dictionaries(TEXT, VALUES, max_size=4))
def test_values_come_back_with_their_types_and_can_be_written_as_json(item):
    again = stored(item)
    assert pack(again) == pack(item)
    assert repr(again).replace(", fold=1", "") == repr(item).replace(", fold=1", "")
    assert list(json.loads(json.dumps(for_json(again), allow_nan=False))) == list(item)


@quick
@given(st.binary(max_size=12).map(b"\x81\xa1a".__add__) | st.binary(max_size=12))
def test_any_bytes_are_an_item_or_are_called_corrupt(data):
    try:
        fields = unpack(data)
    except CorruptError:
        return
    assert json.dumps(for_json(fields))


class Moment(datetime):
    def isoformat(self):
        return "soon"


class Money(Decimal):
    def __str__(self):
        return "€ 1"


class Markup(str):
    __slots__ = ()

    def __str__(self):
        return self


class Size:
    def __init__(self):
        self.width = 2


Colour = Enum("Colour", {"RED": "red"})


@pytest.mark.parametrize(
    ("value", "plain"),
    [
        (Moment(2030, 1, 2, tzinfo=UTC), datetime(2030, 1, 2, tzinfo=UTC)),
        (Money("1.50"), Decimal("1.50")),
        (Markup("<b>"), "<b>"),
        ([Colour.RED, IntEnum("N", "A").A, StrEnum("S", "B").B], ["red", 1, "b"]),
        ({1: "a", None: "b", date(2030, 1, 2): "c"}, {"1": "a", "None": "b", "2030-01-02": "c"}),
        ({1: "number", "1": "text"}, {"1 (int)": "number", "1": "text"}),
        (OrderedDict(a=({3, 1, 2}, bytearray(b"x"))), {"a": [[1, 2, 3], b"x"]}),
        (namedtuple("Point", "x y")(1, 2), [1, 2]),
        ([np.float32(0.5), np.int8(1), np.str_("a"), np.eye(1)], [0.5, 1, "a", [[1.0]]]),
        ([timedelta(minutes=1), PurePosixPath("a/b"), Size()], [60.0, "a/b", {"width": 2}]),
        (10**5000, 10**5000),
    ],
    ids=lambda value: type(value).__name__,
)
def test_an_odd_value_is_stored_as_a_plain_one(value, plain):
    again = stored({"x": value})["x"]
    assert (again, type(again)) == (plain, type(plain))


class Product(scrapy.Item):
    sku = scrapy.Field()
    unset = scrapy.Field()


@dataclass
class AsDataclass:
    sku: object


@attrs.define
class AsAttrs:
    sku: object


def test_every_kind_of_item_gives_its_fields_at_any_depth():
    loader = ItemLoader(Product())
    loader.add_value("sku", "A1")
    item = AsDataclass(AsAttrs(loader.load_item()))
    assert stored(item) == {"sku": {"sku": {"sku": ["A1"]}}}


def test_the_fields_are_a_copy():
    item = {"tags": ["a"]}
    fields = fields_of(item)
    item["tags"].append("b")
    assert fields == {"tags": ["a"]}


def test_an_item_that_contains_itself_or_has_no_fields_is_refused():
    item = {}
    item["left"] = item["right"] = [item]
    with pytest.raises(ValueError, match="contains itself"):
        fields_of(item)
    with pytest.raises(ValueError, match="a str has no fields"):
        fields_of("text")
