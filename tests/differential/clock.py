"""Gives each scenario in a process a wall clock of its own, so that days pass between crawls."""

import sys
import time
from contextvars import ContextVar
from dataclasses import dataclass

DAY_S = 86_400


@dataclass
class Clock:
    ahead_s: float = 0.0


#: Tasks, timers and pool threads inherit it from the scenario that starts them.
current = ContextVar("clock", default=None)


def install():
    """Replace ``time.time`` for good. The add-on binds it on import, so this must come first."""
    assert "scrapy_fedfresh" not in sys.modules
    real_time = time.time

    def scenario_time():
        clock = current.get()
        return real_time() + (clock.ahead_s if clock else 0)

    time.time = scenario_time

    from scrapy_fedfresh.storage.redis import store

    # This store corrects for the gap between our clock and the server's, which would undo the days.
    assert store.time is scenario_time
    store.time = real_time

    hear = store.RedisStore._hear

    def hear_by_scenario(self, answer):
        """A worker that joins a run must see its start on the day's clock too."""
        ahead_s = vars(self).setdefault("ahead_at_start_s", (current.get() or Clock()).ahead_s)
        hear(self, answer | {b"began_at": answer[b"began_at"] + ahead_s})

    store.RedisStore._hear = hear_by_scenario
