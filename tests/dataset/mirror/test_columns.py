"""Any field and any value finds a column."""

import json
import math
import random
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from uuid import UUID

import sqlalchemy as sa

from tests.dataset.mirror.syncing import is_mysql, sync
from tests.harness.targets import OWN, connected, execute, mirrored

NOON = datetime(2025, 3, 1, 12, 0, 0, 5)  # noqa: DTZ001


def decoded(row, url, *names):
    """MariaDB's JSON is read back as text, and its doubles as decimals."""
    if not is_mysql(url):
        return row
    with connected(url) as connection:
        names = names if connection.dialect.is_mariadb else ()
    row = {name: float(x) if isinstance(x, Decimal) else x for name, x in row.items()}
    return row | {name: json.loads(row[name]) for name in names if name in row}


def types(url):
    with connected(url) as connection:
        columns = sa.inspect(connection).get_columns("shop")
    kinds = (sa.Boolean, sa.Integer, sa.Float, sa.Numeric, sa.DateTime, sa.Date, sa.JSON, sa.String)
    return {
        x["name"]: next(k.__name__ for k in (*kinds, sa.LargeBinary) if isinstance(x["type"], k))
        for x in columns
        if x["name"] not in OWN
    }


def test_each_field_has_a_column_of_its_type(dataset, database):
    item = {
        "Boolean": True,
        "Integer": 2**62,
        "Float": 0.1,
        "Numeric": Decimal("19.99"),
        "DateTime": NOON,
        "Date": NOON.date(),
        "String": "Tea'); DROP TABLE shop; --",
        "LargeBinary": b"\0\xff",
        "JSON": {"sizes": [1, None, "L"]},
    }
    sync(dataset, database, {"a": item})
    if not is_mysql(database):  # whose types are read back as others
        assert mirrored(database) == {"a": item}
        assert types(database) == {name: name for name in item}
    assert decoded(mirrored(database)["a"], database, "JSON") == item | (
        {"Numeric": 19.99} if is_mysql(database) else {}
    )

    zoned = NOON.replace(tzinfo=timezone(timedelta(hours=2)))
    assert not sync(dataset, database, {"a": {"zoned": zoned, "late": None}})
    assert not sync(dataset, database, {"b": {"late": 1}})
    rows = mirrored(database)
    moment = rows["a"].pop("zoned")
    assert moment.replace(tzinfo=moment.tzinfo or UTC) == zoned
    assert rows == {"a": {}, "b": {"late": 1}}


def test_a_column_widens_without_loss(dataset, database):
    cases = {
        "float": ((1, 2.5), (1.0, 2.5)),
        "numeric": ((0.1, Decimal("0.25")), (Decimal("0.1"), Decimal("0.25"))),
        "word": ((12, "on request"), ("12", "on request")),
        "flag": ((True, 2), ("true", "2")),
        "day": ((NOON.date(), NOON), ("2025-03-01", NOON.isoformat())),
        "nested": (("one", ["two"]), ("one", ["two"])),
        "bytes": ((b"\xff", "x"), ("/w==", "x")),
        "exact": ((2**53 + 1, 0.5), (2**53 + 1, 0.5)),
    }
    if is_mysql(database):
        cases["numeric"] = ((0.1, Decimal("0.25")), (0.1, 0.25))
    if not database.startswith("postgres"):
        cases["exact"] = ((2**53 + 1, 0.5), (str(2**53 + 1), "0.5"))
    sync(dataset, database, {"a": {name: given[0] for name, (given, _) in cases.items()}})
    execute(database, "CREATE INDEX cheap ON shop (word)", "ALTER TABLE shop ADD note TEXT")
    execute(database, "UPDATE shop SET note = 'mine'")
    if database.startswith("sqlite"):
        execute(database, "CREATE VIEW words AS SELECT word FROM shop")
    sync(dataset, database, {"b": {name: given[1] for name, (given, _) in cases.items()}})
    first, second = ({name: held[n] for name, (_, held) in cases.items()} for n in (0, 1))
    for table, note in (("shop", {"note": "mine"}), ("shop_history", {})):
        rows = {key: decoded(x, database, "nested") for key, x in mirrored(database, table).items()}
        assert rows == {"a": first | note, "b": second}
    if not is_mysql(database):
        execute(database, "DROP INDEX cheap", *["DROP VIEW words"] * database.startswith("sqlite"))


def test_awkward_names_get_the_nearest_that_works(dataset, database):
    names = {
        **{name: name for name in ('a"b', "5%", "%s", ":x", "?", "{y}", "$1", "order", "цена")},
        **{name: name for name in ("key", "known", "c0", "Price", " ", "a.b", "\\")},
        "price": "price_2",
        "_key": "_key_2",
        "xmin": "xmin_2",
        "%(x)s": "_(x)s",
        "__[POSTCOMPILE_x]": "___POSTCOMPILE_x]",
        "": "_",
        "n\0\ud800": "n__",
        "é" * 40: "é" * 31,
        "é" * 41: "é" * 30 + "_2",
    }
    names |= {"_url": "_url_2"} | ({" ": "_", "": "__2", "🙂x": "_x"} if is_mysql(database) else {})
    table = 'my "shop" 100%'
    for value in (1, "wider"):
        sync(dataset, database, {"a": dict.fromkeys(names, value)}, table=table)
        assert mirrored(database, table) == {"a": dict.fromkeys(names.values(), value)}


def test_awkward_values_and_keys_and_too_many_fields_block_nothing(dataset, database):
    is_plain = not database.startswith("postgres")
    text = "a\0\\ud800" if is_plain else "a\\x00\\ud800"
    item = {"text": "a\0\ud800", "nested": {"a\0\ud800": [math.nan, 10**5000]}, "nan": math.nan}
    item |= {"big": 2**70, "vast": 10**20_000, "inf": math.inf}
    wide = {f"f{number}": "x" * 20 for number in range(400)}
    long_key = random.Random(0).randbytes(5000).hex()
    sync(dataset, database, {"a": item})
    sync(dataset, database, {long_key + "1": wide, long_key + "2": {}})
    sync(dataset, database, {long_key + "2": None})
    rows = mirrored(database)
    assert decoded(rows.pop("a"), database, "nested") == {
        "text": text,
        "nested": {text: [None, "1" + "0" * 5000]},
        "big": str(2**70) if is_plain else 2**70,
        "vast": "1" + "0" * 20_000,
        "inf": "Infinity" if is_mysql(database) else math.inf,
    }
    [row] = (decoded(row, database, "_other") for row in rows.values())
    assert row.pop("_other") | row == wide


def test_no_mix_of_values_blocks_the_mirror(dataset, database):
    values = [None, True, 0, -(2**63), 2**64, 1e308, 5e-324, -math.inf, math.nan, "", b"", [], {}]
    values += map(Decimal, ("0.1", "1e-20000", "1e15000", "sNaN", "Infinity", "0.1" + "1" * 30))
    values += [date.min, NOON, datetime.max.replace(tzinfo=UTC), NOON.replace(tzinfo=UTC)]
    values += [time(1), UUID(int=1), json.loads("[" * 50 + "]" * 50)]
    rng = random.Random(1)
    for key in "abc":
        sync(dataset, database, {key: {f"f{n}": rng.choice(values) for n in range(40)}})
    assert execute(database, "SELECT count(*) FROM shop") == [(3,)]


def test_keys_differ_in_case_and_spaces_and_values_may_be_long(dataset, database):
    items = {key: {"text": key * 20_000} for key in ("aB3x", "Ab3X", "aB3x ", "é🙂", "e🙂")}
    sync(dataset, database, items)
    assert mirrored(database) == items


def test_a_view_keeps_only_the_values_out_that_do_not_fit(dataset, postgres_server, caplog):
    database = postgres_server.new_database()
    sync(dataset, database, {"a": {"n": 1, "m": 1}})
    execute(database, "CREATE VIEW cheap AS SELECT n FROM shop")
    sync(dataset, database, {"a": {"n": "ask", "m": 2}, "b": {"n": 3}})
    assert mirrored(database) == {"a": {"m": 2}, "b": {"n": 3}}
    assert "the view cheap" in caplog.text
    execute(database, "DROP VIEW cheap")
    sync(dataset, database)
    assert mirrored(database) == {"a": {"n": "ask", "m": 2}, "b": {"n": "3"}}
