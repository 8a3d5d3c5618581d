"""Connecting to Redis by scrapy-redis's settings."""

from typing import TYPE_CHECKING

from scrapy.settings import BaseSettings

from scrapy_fedfresh.errors import SettingError

if TYPE_CHECKING:
    from redis import Redis


def connect(settings: BaseSettings) -> "Redis":
    """Return a client that gives bytes, whatever REDIS_DECODE_RESPONSES says."""
    from scrapy_redis.connection import get_redis_from_settings  # slow, and often not needed

    try:
        client: Redis = get_redis_from_settings(settings)
    except (ValueError, TypeError, ImportError, NameError) as error:
        raise SettingError(
            f"The REDIS_* settings are not valid ({type(error).__name__}). "
            "Check REDIS_URL, REDIS_PORT and REDIS_PARAMS."
        ) from None
    client.get_connection_kwargs()["decode_responses"] = False
    return client
