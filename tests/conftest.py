import os
from contextlib import ExitStack, closing
from itertools import count

import pytest
import redis

from scrapy_fedfresh.storage.redis.store import RedisStore
from scrapy_fedfresh.storage.sqlite import SqliteStore
from tests.harness.project import Project
from tests.harness.redis_server import RedisServer, form_cluster
from tests.harness.site import Site
from tests.harness.workers import redis_state, shared, sqlite_state

# Importing ONNX Runtime would start an uploader, and tests keep to loopback.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"


@pytest.fixture
def hits():
    """The requests that reached any of the test's sites, in order of arrival."""
    return []


@pytest.fixture
def site(hits):
    with Site("127.0.0.1", hits) as site:
        yield site


@pytest.fixture
def other_site(hits):
    with Site("127.0.0.2", hits) as site:
        yield site


@pytest.fixture
def project(tmp_path, site):
    with Project(tmp_path / "project", site) as project:
        yield project


@pytest.fixture
def make_project(tmp_path):
    """Make further projects. Each crawls the given site, or else a ``site`` of its own."""
    numbers = count()
    with ExitStack() as stack:

        def make(site=None):
            site = site or stack.enter_context(Site("127.0.0.1", hits=[]))
            return stack.enter_context(Project(tmp_path / f"project-{next(numbers)}", site))

        yield make


@pytest.fixture
def make_redis_server(tmp_path):
    """Start servers that take the options of :class:`RedisServer`."""
    numbers = count()
    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(
            RedisServer(tmp_path / f"redis-{next(numbers)}", **options)
        )


@pytest.fixture
def redis_server(make_redis_server):
    return make_redis_server()


@pytest.fixture
def redis_cluster(make_redis_server):
    """Three primaries that share the slots."""
    return form_cluster([make_redis_server(cluster=True) for _ in range(3)])


@pytest.fixture(scope="session")
def postgres_server():
    from tests.harness.postgres_server import PostgresServer  # its driver is slow to import

    with PostgresServer() as server:
        yield server


@pytest.fixture(scope="session")
def mariadb_server():
    from tests.harness.mariadb_server import MariadbServer

    with MariadbServer() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgres", "mariadb"])
def database(request, tmp_path):
    """The URL of an empty database, of each kind in turn."""
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path / 'mirror.db'}"
    return request.getfixturevalue(f"{request.param}_server").new_database()


@pytest.fixture(params=["sqlite", "redis"])
def state(request, project):
    """Has the project keep its state in each store in turn, and opens that state when called."""
    if request.param == "sqlite":
        return lambda: sqlite_state(project)
    server = request.getfixturevalue("redis_server")
    project.settings |= shared(server)
    return lambda: redis_state(server)


@pytest.fixture
def open_redis_store(redis_server):
    return lambda: closing(RedisStore(redis.Redis.from_url(redis_server.url), "shop", write=True))


@pytest.fixture(params=["sqlite", "redis"])
def open_store(request, tmp_path):
    """Opens one and the same state each time it is called."""
    if request.param == "redis":
        return request.getfixturevalue("open_redis_store")
    return lambda: closing(SqliteStore(tmp_path / "state.sqlite3", write=True))
