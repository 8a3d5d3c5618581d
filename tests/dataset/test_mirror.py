import math
import random
from contextlib import ExitStack, closing
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from itertools import count
from pathlib import Path
from uuid import UUID

import pytest
import sqlalchemy as sa

from scrapy_fedfresh.dataset.follower import TargetError
from scrapy_fedfresh.dataset.mirror import Mirror
from scrapy_fedfresh.errors import SettingError
from scrapy_fedfresh.storage.sqlite import SqliteStore
from tests.dataset.feeding import Dataset
from tests.harness.postgres_server import PASSWORD
from tests.harness.targets import connected, execute, mirrored

NOON = datetime(2025, 3, 1, 12, 0, 0, 5)  # noqa: DTZ001


@pytest.fixture
def make_dataset(tmp_path):
    paths = (tmp_path / f"{number}.sqlite3" for number in count())
    with ExitStack() as stack:
        yield lambda: Dataset(stack.enter_context(closing(SqliteStore(next(paths), write=True))))


@pytest.fixture
def dataset(make_dataset):
    return make_dataset()


def mirror(url, table="shop", state="shop"):
    target = Mirror(url, Path(), table)
    target.begin(state, 0)
    return target


def sync(dataset, url, items=(), **names):
    """Return whether the table had to be filled."""
    dataset.write(dict(items))
    return any([step.filled for step in dataset.steps(mirror(url, **names))])  # noqa: C419


def types(url):
    with connected(url) as connection:
        columns = sa.inspect(connection).get_columns("shop")
    kinds = (sa.Boolean, sa.Integer, sa.Float, sa.Numeric, sa.DateTime, sa.Date, sa.JSON, sa.String)
    return {
        x["name"]: next(k.__name__ for k in (*kinds, sa.LargeBinary) if isinstance(x["type"], k))
        for x in columns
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
    assert mirrored(database) == {"a": item}
    assert types(database) == {"_key": "String"} | {name: name for name in item}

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
    if database.startswith("sqlite"):
        cases["exact"] = ((2**53 + 1, 0.5), (str(2**53 + 1), "0.5"))
    sync(dataset, database, {"a": {name: given[0] for name, (given, _) in cases.items()}})
    execute(database, "CREATE INDEX cheap ON shop (word)", "ALTER TABLE shop ADD note TEXT")
    execute(database, "UPDATE shop SET note = 'mine'")
    if database.startswith("sqlite"):
        execute(database, "CREATE VIEW words AS SELECT word FROM shop")
    sync(dataset, database, {"b": {name: given[1] for name, (given, _) in cases.items()}})
    first, second = ({name: held[n] for name, (_, held) in cases.items()} for n in (0, 1))
    assert mirrored(database) == {"a": first | {"note": "mine"}, "b": second}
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
    table = 'my "shop" 100%'
    for value in (1, "wider"):
        sync(dataset, database, {"a": dict.fromkeys(names, value)}, table=table)
        assert mirrored(database, table) == {"a": dict.fromkeys(names.values(), value)}


def test_awkward_values_and_keys_and_too_many_fields_block_nothing(dataset, database):
    is_sqlite = database.startswith("sqlite")
    text = "a\0\\ud800" if is_sqlite else "a\\x00\\ud800"
    item = {"text": "a\0\ud800", "nested": {"a\0\ud800": [math.nan, 10**5000]}, "nan": math.nan}
    item |= {"big": 2**70, "vast": 10**20_000, "inf": math.inf}
    wide = {f"f{number}": "x" * 20 for number in range(2100)}
    long_key = random.Random(0).randbytes(5000).hex()
    sync(dataset, database, {"a": item})
    sync(dataset, database, {long_key + "1": wide, long_key + "2": {}})
    sync(dataset, database, {long_key + "2": None})
    rows = mirrored(database)
    assert rows.pop("a") == {
        "text": text,
        "nested": {text: [None, "1" + "0" * 5000]},
        "big": str(2**70) if is_sqlite else 2**70,
        "vast": "1" + "0" * 20_000,
        "inf": math.inf,
    }
    [row] = rows.values()
    assert row.pop("_other") | row == wide


def test_no_mix_of_values_blocks_the_mirror(dataset, database):
    values = [None, True, 0, -(2**63), 2**64, 1e308, 5e-324, -math.inf, math.nan, "", b"", [], {}]
    values += map(Decimal, ("0.1", "1e-20000", "1e15000", "sNaN", "Infinity", "0.1" + "1" * 30))
    values += [date.min, NOON, datetime.max.replace(tzinfo=UTC), NOON.replace(tzinfo=UTC)]
    values += [time(1), UUID(int=1)]
    rng = random.Random(1)
    for key in "abc":
        sync(dataset, database, {key: {f"f{n}": rng.choice(values) for n in range(80)}})
    assert execute(database, "SELECT count(*) FROM shop") == [(3,)]


def test_a_table_that_cannot_follow_the_log_is_filled(make_dataset, database):
    dataset = make_dataset()
    items = {f"k{number}": {"n": number} for number in range(1200)}
    sync(dataset, database)
    assert not sync(dataset, database, items)
    assert mirrored(database) == items

    gone = dict.fromkeys(list(items)[3:])
    dataset.write(gone)
    dataset.trim()
    items = {key: item for key, item in items.items() if key not in gone}
    assert sync(dataset, database)
    assert not sync(dataset, database)
    assert mirrored(database) == items

    for damage in ("DROP TABLE shop", "ALTER TABLE shop DROP n", "DELETE FROM shop WHERE n = 1"):
        execute(database, damage)
        sync(dataset, database)
        assert mirrored(database) == items

    # The second has reached the same cursor with other events.
    for other in ({"x": {"n": 1}}, {"y": {"n": 2}}):
        assert sync(make_dataset(), database, other)
        assert mirrored(database) == other


def test_a_fill_that_is_cut_short_leaves_the_table_as_it_was(dataset, database):
    sync(dataset, database, {"a": {"n": 1}})
    dataset.write({"a": {"n": "one"}})
    with closing(dataset.steps(mirror(database))) as steps:
        assert next(steps).filled
    assert mirrored(database) == {"a": {"n": 1}}
    sync(dataset, database)
    assert mirrored(database) == {"a": {"n": "one"}}


def test_a_table_of_the_user_or_of_another_state_is_refused(dataset, database):
    execute(database, "CREATE TABLE shop (_key TEXT)", "INSERT INTO shop VALUES ('mine')")
    with pytest.raises(SettingError, match="did not make.*FEDFRESH_MIRROR_TABLE"):  # noqa: RUF043
        sync(dataset, database, {"a": {"n": 1}})
    assert mirrored(database) == {"mine": {}}
    assert mirrored(database, "_fedfresh_mirrors") is None

    sync(dataset, database, table="ours")
    with pytest.raises(SettingError, match="mirrors the state 'shop'"):
        sync(dataset, database, {"a": None}, table="ours", state="shop-2")
    assert mirrored(database, "ours") == {"a": {"n": 1}}


def test_an_error_of_the_database_shows_no_password(dataset, postgres_server):
    url = postgres_server.url.rpartition("/")[0] + f"/{PASSWORD}"
    with pytest.raises(TargetError, match=r'database "\*\*\*" does not exist'):
        sync(dataset, url)


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("postgresql://me:hunter2@127.0.0.1:port/db", "not a valid URL"),
        ("postgresql://me:a@hunter2@127.0.0.1/db", "%40"),
        ("postgresql://me:a@hunter2/b@127.0.0.1/db", "%40"),
        ("postgersql://me:hunter2@127.0.0.1/db", "does not know"),
        ("postgresql+asyncpg://me:hunter2@127.0.0.1/db", "Start it with postgresql://"),
        ("mysql+pymysql://me:hunter2@127.0.0.1/db", "needs the driver pymysql"),
        ("sqlite://shop.db", "three slashes"),
        ("sqlite://me:hunter2@host/shop.db", "does not take"),
    ],
)
def test_a_bad_url_is_refused_without_being_shown(url, message):
    with pytest.raises(SettingError, match=message) as caught:
        mirror(url)
    assert "hunter2" not in str(caught.value)
