import sys
from collections import OrderedDict
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from decimal import Decimal
from http import HTTPMethod, HTTPStatus
from types import SimpleNamespace
from zoneinfo import ZoneInfo

import attrs
import msgpack
import pytest
import scrapy
from hypothesis import given, settings
from hypothesis import strategies as st
from lxml import etree

from scrapy_fedfresh.crawl.serialisation.values import Unreadable, Unserialisable, pack, unpack

ITEM_EXTENSION, RECORD_EXTENSION = 11, 12


class Product(scrapy.Item):
    name = scrapy.Field()
    price = scrapy.Field()


@dataclass
class Offer:
    cents: int
    tags: list = field(default_factory=list)

    def __post_init__(self):
        self.cents *= 100


@attrs.frozen
class Seller:
    name: str
    _offer: Offer


class Action:
    def __init__(self, times):
        self.times = times * 2


class SlottedAction(Action):
    __slots__ = ("times", "unset")


class Marker:
    pass


class Closing(Action):
    def close(self): ...


class Finalised(Action):
    def __del__(self): ...


class Computed(Action):
    size = property(len)


hashables = st.recursive(
    st.one_of(
        st.none(),
        st.booleans(),
        st.integers(-(2**80), 2**80),
        st.floats(allow_nan=False),
        st.text(st.characters(exclude_categories=())),
        st.binary(),
        st.decimals(allow_nan=False),
        st.datetimes(timezones=st.sampled_from([None, UTC])),
        st.dates(),
        st.times(),
        st.timedeltas(),
        st.uuids(),
    ),
    lambda members: st.tuples(members, members) | st.frozensets(members, max_size=3),
    max_leaves=4,
)
values = st.recursive(
    hashables | st.sets(hashables, max_size=3),
    lambda members: st.lists(members, max_size=3) | st.dictionaries(hashables, members, max_size=3),
    max_leaves=6,
)


def typed(value):
    if isinstance(value, dict):
        return dict, [typed(pair) for pair in value.items()]
    if isinstance(value, list | tuple):
        return type(value), tuple(map(typed, value))
    if isinstance(value, set | frozenset):
        return type(value), frozenset(map(typed, value))
    return type(value), value


@settings(derandomize=True, deadline=None)
@given(values)
def test_values_come_back_with_their_types(value):
    assert typed(unpack(pack(value))) == typed(value)


def test_a_datetime_keeps_its_zone_and_its_side_of_a_clock_change():
    moment = datetime(2024, 10, 27, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Paris"))
    assert repr(unpack(pack(moment))) == repr(moment)


def test_items_come_back_without_their_constructors_running_again():
    items = [Product(price=Decimal("1.50")), Seller("Corner shop", Offer(3, ["new"]))]
    assert typed(unpack(pack(items))) == typed(items)


def test_objects_that_only_hold_data_come_back_without_their_constructors_running_again():
    holder = unpack(pack(SimpleNamespace(actions=[Action(1), SlottedAction(2)])))
    assert [(type(x), x.times) for x in holder.actions] == [(Action, 2), (SlottedAction, 4)]


@pytest.mark.parametrize("cls", [Closing, Finalised, Computed])
def test_an_object_with_behaviour_is_neither_stored_nor_rebuilt(cls):
    with pytest.raises(Unserialisable, match=cls.__name__):
        pack(cls(1))
    parts = msgpack.packb([f"{__name__}:{cls.__name__}", {"times": 1}])
    with pytest.raises(Unreadable, match="only holds data"):
        unpack(msgpack.packb(msgpack.ExtType(RECORD_EXTENSION, parts)))


def test_text_from_lxml_comes_back_as_str():
    [text] = etree.fromstring("<p>hello</p>").xpath("text()")
    assert typed(unpack(pack(text))) == (str, "hello")


def test_equal_sets_give_equal_bytes():
    assert list({0, 8}) != list({8, 0})
    assert pack({0, 8}) == pack({8, 0})


@pytest.mark.parametrize(
    "value",
    [object(), Marker(), bytearray(b"x"), OrderedDict(), HTTPStatus.OK, HTTPMethod.GET, len],
)
def test_a_value_that_would_change_type_is_refused_by_name(value):
    with pytest.raises(Unserialisable, match=type(value).__name__):
        pack({"key": [value]})


def test_a_cycle_is_refused():
    cycle = []
    cycle.append((cycle, cycle))
    with pytest.raises(Unserialisable, match="contains itself"):
        pack(cycle)


def test_an_item_that_could_not_be_rebuilt_is_refused():
    @dataclass
    class Local:
        name: str

    with pytest.raises(Unserialisable, match="cannot be found"):
        pack(Local("x"))
    offer = Offer(1)
    offer.note = "undeclared"
    with pytest.raises(Unserialisable, match="note"):
        pack(offer)


@pytest.mark.parametrize(
    ("path", "fields", "cause"),
    [
        ("this:Item", {}, "not a loaded class"),
        ("collections:OrderedDict", {}, "not an item class"),
        (f"{__name__}:Offer", {"colour": 1}, "no field 'colour'"),
    ],
)
def test_only_declared_fields_of_loaded_item_classes_are_read(path, fields, cause):
    data = msgpack.packb(msgpack.ExtType(ITEM_EXTENSION, msgpack.packb([path, fields])))
    with pytest.raises(Unreadable, match=cause):
        unpack(data)
    assert "this" not in sys.modules


def test_endless_nesting_is_unreadable():
    data = msgpack.packb(None)
    for _ in range(1000):
        data = msgpack.packb([msgpack.ExtType(1, data)])
    with pytest.raises(Unreadable, match="nested"):
        unpack(data)


@settings(derandomize=True, deadline=None)
@given(st.integers(0, 14), st.lists(st.none() | st.integers(-9, 2**62) | st.text(), max_size=3))
def test_an_extension_with_any_parts_is_unreadable_or_a_storable_value(extension, parts):
    with suppress(Unreadable):
        assert pack(unpack(msgpack.packb(msgpack.ExtType(extension, msgpack.packb(parts)))))
