"""Opens the store that the settings name."""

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
