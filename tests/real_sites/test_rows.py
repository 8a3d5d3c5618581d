"""The benchmark's judge of rows."""

import sqlite3
from contextlib import closing

from benchmarks.real_sites.rows import compare, count_wrong, read_mirror


def test_rows_are_wrong_missing_or_extra():
    stock = [{"sku": 1, "price": 2.0}, {"sku": 2, "price": 3.0}, {"sku": 3, "price": 4.0}]
    mirror = [{"sku": 1, "price": 2.0}, {"sku": 2, "price": 9.0}, {"sku": 4, "price": 4.0}]
    differences = compare(stock, mirror, "sku")
    assert differences.rows == 3
    assert differences.wrong == {"2": {"price": {"stock": 3.0, "mirror": 9.0}}}
    assert differences.missing == [stock[2]]
    assert differences.extra == [mirror[2]]


def test_any_of_stocks_items_for_a_key_is_right_but_only_once():
    stock = [{"sku": 1, "price": 2.0}, {"sku": 1, "price": 3.0}]
    differences = compare(stock, [stock[1], stock[0]], "sku")
    assert (differences.rows, differences.wrong, differences.extra) == (1, {}, [stock[0]])


def test_a_row_is_not_wrong_for_a_slow_field_alone():
    stock = [{"sku": sku, "price": 2.0, "stock": 5} for sku in (1, 2)]
    mirror = [stock[0] | {"stock": 4}, stock[1] | {"stock": 4, "price": 3.0}]
    assert count_wrong(compare(stock, mirror, "sku"), but_for=["stock"]) == 1


def test_the_addons_own_columns_are_left_out(tmp_path):
    path = tmp_path / "mirror.db"
    assert read_mirror(path, "shop") == []
    with closing(sqlite3.connect(path)) as database:
        database.execute("CREATE TABLE shop AS SELECT '1' AS _key, 1 AS sku, 5 AS _checked_at")
    assert read_mirror(path, "shop") == [{"sku": 1}]
