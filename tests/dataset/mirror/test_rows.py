"""Rows and their history follow the dataset, or are filled from it."""

from contextlib import closing

from tests.dataset.mirror.syncing import history, mirror, sync
from tests.harness.targets import execute, mirrored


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
