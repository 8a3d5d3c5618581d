"""Whose a table and its rows are."""

import json

import pytest
from scrapy import Spider

from scrapy_fedfresh.components.mirroring import table_name
from scrapy_fedfresh.dataset.mirror.layout import marks
from scrapy_fedfresh.dataset.mirror.source import Coverage, Project
from scrapy_fedfresh.errors import SettingError
from tests.dataset.mirror.syncing import Crawl, ages, history, is_mysql, seconds, sync
from tests.harness.targets import connected, execute, mirrored


def test_a_table_of_the_user_is_refused(dataset, database):
    execute(database, "CREATE TABLE shop (_key TEXT)", "INSERT INTO shop VALUES ('mine')")
    with pytest.raises(SettingError, match="did not make.*FEDFRESH_MIRROR_TABLE"):  # noqa: RUF043
        sync(dataset, database, {"a": {"n": 1}})
    assert mirrored(database) == {"mine": {}}
    assert mirrored(database, "_fedfresh_mirrors") is None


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

    crawl = Crawl({1: 2e9}, keeps=True)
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
        table = marks(connection.dialect.name)
        table.create(connection)
        layout = json.dumps([("n", "n", 782), ("_url", "_url", 768)])
        connection.execute(table.insert().values(("shop", "shop", 1, at, layout)))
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


def test_a_table_is_named_after_the_spider_and_its_arguments():
    spider = Spider("shop", country="fr", year=7)
    assert table_name("%(name)s_%(country)s_%(year)02d 5%", spider) == "shop_fr_07 5%"
    with pytest.raises(SettingError, match="-a region="):
        table_name("%(region)s", spider)
