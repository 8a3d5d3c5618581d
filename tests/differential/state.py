"""What a user may do to a scenario's state between crawls."""

from argparse import Namespace
from shutil import rmtree

from redis import Redis
from scrapy.settings import Settings


def holds_in_force(settings):
    from scrapy_fedfresh.storage.holds import HoldBook  # only after the clock is installed

    with _opened(settings) as state:
        return HoldBook(state.store).in_force


def approve(settings, holds):
    from scrapy_fedfresh.commands.steering import carry_out

    with _opened(settings) as state:
        assert carry_out(state, "approve", [(hold.name,) for hold in holds])


def lose(settings):
    if settings.get("FEDFRESH_STORE") != "redis":
        rmtree(settings["FEDFRESH_DIR"])
        return
    with Redis.from_url(settings["REDIS_URL"]) as redis:
        redis.delete(*redis.keys(f"*{settings['FEDFRESH_STATE']}[^0-9]*"))


def _opened(settings):
    from scrapy_fedfresh.commands.state import opened

    return opened(Namespace(spider="shop", spider_arguments=[]), Settings(settings))
