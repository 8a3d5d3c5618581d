"""Opens the store that the settings name."""

from scrapy.settings import BaseSettings

from scrapy_fedfresh.errors import NoStateError
from scrapy_fedfresh.settings.config import Config
from scrapy_fedfresh.settings.connection import connect
from scrapy_fedfresh.storage.base import Store
from scrapy_fedfresh.storage.sqlite import SqliteStore, state_path


def open_store(
    config: Config, settings: BaseSettings, state: str, *, write: bool, create: bool
) -> Store:
    if not config.shared:
        path = state_path(config.directory, state)
        if not (create or path.exists()):
            raise NoStateError(f"There is no state at {path}.")
        return SqliteStore(path, write=write)

    from scrapy_fedfresh.storage.redis.store import RedisStore  # slow, and often not needed

    if not create:
        store = RedisStore(connect(settings), state, write=False)
        if store.exists and not write:
            return store
        store.close()
        if not store.exists:
            raise NoStateError(f"There is no state called {state!r} in Redis.")
    return RedisStore(connect(settings), state, write=write)
