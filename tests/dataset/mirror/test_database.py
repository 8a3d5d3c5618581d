"""The connection: its URL, its locks and its errors."""

import pytest

from scrapy_fedfresh.dataset.follower import TargetError
from scrapy_fedfresh.errors import SettingError
from tests.dataset.mirror.syncing import ages, mirror, sync
from tests.harness.postgres_server import PASSWORD
from tests.harness.targets import connected, execute, mirrored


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


def test_pgbouncer_may_pool_by_transaction(dataset, postgres_server):
    with postgres_server.pooled() as url:
        for number in range(3):
            sync(dataset, url, {"a": {"n": number}})
        assert execute(url, "SELECT n FROM shop") == [(2,)]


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
