"""How this node stands in its federation, as it is stored for ``status``."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from scrapy_fedfresh.federation import member
from scrapy_fedfresh.federation.notices import Stats

_LONGEST_PROBLEM = 500


class Standing:
    def __init__(self, name: str, needed: int) -> None:
        #: The member's latest warning since a round was last completed.
        self.problem: str | None = None
        self._name = name
        self._needed = needed
        self._stats = Stats()
        self._cause: str | None = None
        self._last_abort: tuple[float, str | None] | None = None

    @contextmanager
    def listening(self) -> Iterator[None]:
        """Hear the warnings of the member on this thread. A process may hold several."""
        thread = threading.get_ident()

        def hear(record: logging.LogRecord) -> bool:
            if record.thread == thread and record.levelno >= logging.WARNING:
                text = record.getMessage().removeprefix("Federation: ")
                self.problem = text[:_LONGEST_PROBLEM].encode(errors="replace").decode()
                self._cause = self.problem.partition(" aborted: ")[2] or self._cause
            return True

        member.logger.addFilter(hear)
        try:
            yield
        finally:
            member.logger.removeFilter(hear)

    def follow(self, stats: Stats, now: float) -> None:
        if stats.rounds_aborted > self._stats.rounds_aborted:
            self._last_abort = now, self._cause
        if stats.rounds_done > self._stats.rounds_done:
            self.problem = None
        self._stats = replace(stats)

    def dump(self) -> dict[str, Any]:
        return {
            "name": self._name,
            "needed": self._needed,
            "members": self._stats.members,
            "rounds_done": self._stats.rounds_done,
            "rounds_aborted": self._stats.rounds_aborted,
            "last_abort": self._last_abort,
            "problem": self.problem,
        }
