import json
import math
import random
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from itertools import count
from pathlib import Path
from uuid import UUID

import pytest
import sqlalchemy as sa
from scrapy import Spider

from scrapy_fedfresh.components.mirroring import table_name
from scrapy_fedfresh.dataset.follower import TargetError
from scrapy_fedfresh.dataset.mirror import Mirror
from scrapy_fedfresh.dataset.mirror.layout import MARKS
from scrapy_fedfresh.dataset.mirror.source import Coverage, Project, Reading, Survey
from scrapy_fedfresh.errors import SettingError
from scrapy_fedfresh.storage.sqlite import SqliteStore
from tests.dataset.feeding import Dataset
from tests.harness.postgres_server import PASSWORD
from tests.harness.targets import OWN, connected, execute, mirrored

NOON = datetime(2025, 3, 1, 12, 0, 0, 5)  # noqa: DTZ001


@pytest.fixture
def make_dataset(tmp_path):
    paths = (tmp_path / f"{number}.sqlite3" for number in count())
    with ExitStack() as stack:
        yield lambda: Dataset(stack.enter_context(closing(SqliteStore(next(paths), write=True))))


@pytest.fixture
def dataset(make_dataset):
    return make_dataset()


@dataclass
class Crawl:
    """One that has ended, and whose holds let everything through unless it ``keeps``."""

    pages: dict = field(default_factory=dict)
    coverage: Coverage = Coverage.WHOLE
    keeps: bool = False
    asked: tuple | None = None
    has_ended = True

    def survey(self):
        return Survey(self.pages, self.coverage)

    def may_remove(self, hold, lost, *, is_whole):
        self.asked = hold.count, hold.total, lost
        return not self.keeps

    def end_hold(self):
        pass


def mirror(url, table="shop", state="shop", crawl=None, project=None, history_s=math.inf):
    target = Mirror(url, Path(), table, crawl or Crawl(), project or Project(), history_s)
    target.begin(state, 0)
    return target


def sync(dataset, url, items=(), **names):
    """Return whether the table had to be filled."""
    dataset.write(dict(items))
    return any([step.filled for step in dataset.steps(mirror(url, **names))])  # noqa: C419


def is_mysql(url):
    return url.startswith("mysql")


def decoded(row, url, *names):
    """MariaDB's JSON is read back as text, and its doubles as decimals."""
    if not is_mysql(url):
        return row
    with connected(url) as connection:
        names = names if connection.dialect.is_mariadb else ()
    row = {name: float(x) if isinstance(x, Decimal) else x for name, x in row.items()}
    return row | {name: json.loads(row[name]) for name in names if name in row}


def ages(url):
    with connected(url) as connection:
        query = sa.Table("shop", sa.MetaData(), autoload_with=connection).select()
        return {row["_key"]: dict(row) for row in connection.execute(query).mappings()}


def seconds(moment):
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def history(url, columns="_op, _key, n"):
    return [
        tuple(x) for x in execute(url, f"SELECT {columns} FROM shop_history ORDER BY _at, _key")
    ]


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


def test_a_fill_that_is_cut_short_loses_nothing(dataset, database):
    sync(dataset, database, {"a": {"n": 1}})
    dataset.write({"a": {"n": "one"}})
    with closing(dataset.steps(mirror(database))) as steps:
        assert any(step.filled for step in steps)
    assert mirrored(database) == {"a": {"n": "one"}}
    assert sync(dataset, database)
    assert mirrored(database) == {"a": {"n": "one"}}


def test_a_table_of_the_user_is_refused(dataset, database):
    execute(database, "CREATE TABLE shop (_key TEXT)", "INSERT INTO shop VALUES ('mine')")
    with pytest.raises(SettingError, match="did not make.*FEDFRESH_MIRROR_TABLE"):  # noqa: RUF043
        sync(dataset, database, {"a": {"n": 1}})
    assert mirrored(database) == {"mine": {}}
    assert mirrored(database, "_fedfresh_mirrors") is None


def test_keys_differ_in_case_and_spaces_and_values_may_be_long(dataset, database):
    items = {key: {"text": key * 20_000} for key in ("aB3x", "Ab3X", "aB3x ", "é🙂", "e🙂")}
    sync(dataset, database, items)
    assert mirrored(database) == items


def test_a_row_tells_its_page_and_its_ages(dataset, database):
    sync(dataset, database, {"a": {"n": 1}, "b": {"n": 1}, "c": {"n": 1}})
    dataset.write({"d": {"n": 1}}, page=3)
    sync(dataset, database, {"a": {"n": 2}})
    added_at, *_, other_at, changed_at = (x.at for x in dataset.reader.events(0, 5))
    # Without an event, b moves to a page that is confirmed later, and c loses its page.
    dataset.write({"b": {"n": 1}}, page=4)
    dataset.write({"b": ..., "c": ...})
    later = changed_at + 100
    pages = {1: Reading(later, later), 3: Reading(0, 0), 4: Reading(later, later + 1)}
    sync(dataset, database, crawl=Crawl(pages))
    times = ("_added_at", "_changed_at", "_checked_at")
    found = {k: [x["_url"], *(seconds(x[t]) for t in times)] for k, x in ages(database).items()}
    expected = {
        "a": ["", added_at, changed_at, later],
        "b": ["4", added_at, added_at, later + 1],
        "c": ["", added_at, added_at, added_at],
        "d": ["3", other_at, other_at, other_at],
    }
    for key, (path, *at) in expected.items():
        assert found[key][0] == f"http://shop.example/{path}"
        assert found[key][1:] == pytest.approx(at, abs=1e-5, rel=0)


def test_the_history_has_each_event_once_while_it_is_young(dataset, database):
    dataset.write({"a": {"n": 1}})
    sync(dataset, database, {"a": {"n": 2}})
    sync(dataset, database, {"a": None})
    events = [("add", "a", 1), ("change", "a", 2), ("remove", "a", 2)]
    for damage in ("SELECT 1", "DROP TABLE shop", "DROP TABLE shop_history"):
        execute(database, damage)
        sync(dataset, database)
        assert history(database) == events
    sync(dataset, database, history_s=0)
    assert history(database) == []


def test_states_and_projects_share_a_table(make_dataset, database, tmp_path):
    here = Project("bot", str(tmp_path))
    writers = {
        "shop": (make_dataset(), {"project": here}),
        "shop-2": (make_dataset(), {"state": "shop-2", "project": here}),
        "shop@bot": (make_dataset(), {"project": Project("bot", str(tmp_path / "other"))}),
        "shop@else": (make_dataset(), {"project": Project("else", str(tmp_path))}),
    }
    for number, (dataset, names) in enumerate(writers.values()):
        sync(dataset, database, {"a": {"n": number}, "b": {"n": number}}, **names)
        if not number:
            execute(database, "ALTER TABLE shop ADD note TEXT", "UPDATE shop SET note = 'mine'")
    # The first has moved, and widens the others' column.
    moved = Project("renamed", str(tmp_path / "moved"))
    sync(writers["shop"][0], database, {"a": {"n": "one"}, "b": None}, project=moved)
    assert sorted(execute(database, "SELECT _state, _key, n, note FROM shop")) == [
        ("shop", "a", "one", "mine"),
        *((x, key, str(n), None) for n, x in enumerate(writers) if n for key in "ab"),
    ]


def test_a_new_state_updates_in_place_and_removes_only_when_it_may(make_dataset, database):
    sync(make_dataset(), database, {key: {"n": 1} for key in "abc"})
    execute(
        database,
        "ALTER TABLE shop ADD note TEXT",
        "UPDATE shop SET note = 'mine'",
        "CREATE TABLE notes AS SELECT _key FROM shop"
        if is_mysql(database)
        else "CREATE TABLE notes (_key TEXT REFERENCES shop (_key) ON DELETE CASCADE)",
        "DELETE FROM notes",
        "INSERT INTO notes VALUES ('a')",
    )
    before, dataset = ages(database), make_dataset()
    sync(dataset, database, crawl=(crawl := Crawl(coverage=Coverage.PARTIAL)))
    assert crawl.asked is None
    assert ages(database) == {key: row | {"_page": 0} for key, row in before.items()}

    crawl = Crawl({1: Reading(2e9, 2e9)}, keeps=True)
    sync(dataset, database, {"a": {"n": 1}, "b": {"n": 2}}, crawl=crawl)
    assert crawl.asked == (1, 3, 1)
    a, b, c = (
        {x for x in row if row[x] != before[k][x]} for k, row in sorted(ages(database).items())
    )
    assert (a, b, c) == ({"_checked_at"}, {"_checked_at", "_changed_at", "n"}, {"_page"})

    sync(dataset, database)
    assert mirrored(database) == {"a": {"n": 1, "note": "mine"}, "b": {"n": 2, "note": "mine"}}
    assert execute(database, "SELECT * FROM notes") == [("a",)]
    assert history(database)[-1] == ("remove", "c", 1)
    if not is_mysql(database):
        with pytest.raises(SettingError, match="foreign key of 'notes'"):
            sync(make_dataset(), database, state="other")


def test_a_released_table_is_migrated_in_place(dataset, database, caplog):
    dataset.write({"a": {"n": 1, "_url": "field"}})
    at = next(dataset.reader.events(0, 1)).at
    with connected(database) as connection:
        MARKS.create(connection)
        layout = json.dumps([("n", "n", 782), ("_url", "_url", 768)])
        connection.execute(MARKS.insert().values(("shop", "shop", 1, at, layout)))
    execute(
        database,
        "CREATE TABLE shop (_key VARCHAR(600) NOT NULL, n BIGINT, _url TEXT, note TEXT,"
        " PRIMARY KEY (_key))",
        "INSERT INTO shop VALUES ('a', 1, 'field', 'mine')",
        "CREATE TABLE shop_history (mine TEXT)",
    )
    sync(dataset, database)
    row = ages(database)["a"]
    assert [row[x] for x in ("_state", "_url", "note")] == ["shop", "field", "mine"]
    assert row["_url_2"] == "http://shop.example/"
    assert seconds(row["_added_at"]) == pytest.approx(at, abs=1e-5, rel=0)
    assert execute(database, "SELECT _op FROM shop_history_2") == [("add",)]
    assert "another dataset" not in caplog.text


def test_an_open_transaction_delays_the_mirror_and_no_other_reader(dataset, database):
    sync(dataset, database, {"a": {"n": 1}})
    with connected(database) as reader:
        if database.startswith("sqlite"):
            reader.exec_driver_sql("BEGIN")
        reader.exec_driver_sql("SELECT * FROM shop").all()
        with pytest.raises(TargetError, match="keeps open"):
            sync(dataset, database, {"a": {"n": 1, "new": 2}})
        assert mirrored(database) == {"a": {"n": 1}}
    sync(dataset, database)
    assert mirrored(database) == {"a": {"n": 1, "new": 2}}
    assert "new_2" not in ages(database)["a"]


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


def test_pgbouncer_may_pool_by_transaction(dataset, postgres_server):
    with postgres_server.pooled() as url:
        for number in range(3):
            sync(dataset, url, {"a": {"n": number}})
        assert execute(url, "SELECT n FROM shop") == [(2,)]


def test_a_table_is_named_after_the_spider_and_its_arguments():
    spider = Spider("shop", country="fr", year=7)
    assert table_name("%(name)s_%(country)s_%(year)02d 5%", spider) == "shop_fr_07 5%"
    with pytest.raises(SettingError, match="-a region="):
        table_name("%(region)s", spider)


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
        ("postgresql+pg://me:hunter2@127.0.0.1/db", "does not know"),
        ("mssql://me:hunter2@127.0.0.1/db", "does not support"),
        ("mysql://me:hunter2@127.0.0.1", "names no database"),
        ("postgresql+asyncpg://me:hunter2@127.0.0.1/db", "Start it with postgresql://"),
        ("mysql+mysqldb://me:hunter2@127.0.0.1/db", "needs the driver MySQLdb"),
        ("sqlite://shop.db", "three slashes"),
        ("sqlite://me:hunter2@host/shop.db", "does not take"),
    ],
)
def test_a_bad_url_is_refused_without_being_shown(url, message):
    with pytest.raises(SettingError, match=message) as caught:
        mirror(url)
    assert "hunter2" not in str(caught.value)
