"""Opens the store that the settings name."""

from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

from scrapy.settings import BaseSettings

from scrapy_fedfresh.errors import NoStateError, SettingError
from scrapy_fedfresh.settings.config import Config
from scrapy_fedfresh.storage.base import Store
from scrapy_fedfresh.storage.sqlite import SqliteStore, state_path

if TYPE_CHECKING:
    from scrapy_fedfresh.storage.redis.client import Client


def open_store(
    config: Config, settings: BaseSettings, state: str, *, write: bool, create: bool
) -> Store:
    path = state_path(config.directory, state)
    if not config.shared:
        if not (create or path.exists()):
            raise NoStateError(f"There is no state at {path}.")
        return SqliteStore(path, write=write)

    # These are slow to import, and often not needed.
    from scrapy_fedfresh.storage.redis.connection import RedisLink
    from scrapy_fedfresh.storage.redis.sharded import ShardedStore
    from scrapy_fedfresh.storage.redis.store import RedisStore

    link, shards = RedisLink(connect(settings)), config.shards
    if not create:  # a command takes the state as it finds it
        store = RedisStore(link, state, write=False)
        shards = store.shards
        if not store.exists:
            store.close()
            local = f" The one at {path} can be moved there with `dump` and `load`."
            raise NoStateError(
                f"There is no state called {state!r} in Redis.{local if path.exists() else ''}"
            )
    if create or write:
        store = RedisStore(link, state, write=write, shards=shards)
    return store if shards == 1 else ShardedStore(link, state, store, write=write)


def state_names(config: Config, settings: BaseSettings) -> list[str]:
    """Name every state in the folder, or in the Redis database, that the settings give."""
    if not config.shared:
        return [path.stem for path in config.directory.glob(state_path(Path(), "*").name)]

    # These are slow to import, and often not needed.
    from scrapy_fedfresh.storage.redis.connection import RedisLink
    from scrapy_fedfresh.storage.redis.keyspace import stored_states

    with closing(connect(settings)) as client:
        return stored_states(RedisLink(client))


def connect(settings: BaseSettings) -> "Client":
    """Return a client for the server that scrapy-redis would use. That need not be up yet."""
    # These are slow, and often not needed.
    from scrapy_redis.connection import SETTINGS_PARAMS_MAP, get_redis_from_settings

    from scrapy_fedfresh.storage.redis.client import TIMEOUTS, Client

    ours = BaseSettings({name: settings.get(name) for name in SETTINGS_PARAMS_MAP})
    try:
        ours["REDIS_PARAMS"] = TIMEOUTS | settings.getdict("REDIS_PARAMS")
        return Client(lambda: get_redis_from_settings(ours))
    except (ValueError, TypeError, ImportError, NameError, AttributeError) as error:
        raise SettingError(
            f"The REDIS_* settings are not valid ({type(error).__name__}). "
            "Check REDIS_URL, REDIS_PORT and REDIS_PARAMS."
        ) from None
