"""When to store what commands and the next run read: the summary, the history and the model."""

from scrapy_fedfresh.coordinator.messages import Report
from scrapy_fedfresh.graph.pages import PageTable

# A crash loses what the model learned in this long, apart from the evidence in the pages' rows.
MODEL_INTERVAL_S = 15.0
# Commands project the figures to the present, so an idle crawl's hardly age.
IDLE_INTERVAL_S = 900.0
# How often a crawl at least shows that it is alive.
HEARTBEAT_S = 60.0


class Checkpoints:
    """Checkpoints come often while things happen, once more after that, and then seldom.

    The one more stores the model, and mends what a race with another worker has lost.
    """

    def __init__(self, pages: PageTable, now: float, shortest_s: float = 0.25) -> None:
        #: Nothing happened from the last checkpoint to this time.
        self.idle_until = now
        self._pages = pages
        self._shortest_s = shortest_s
        self._writes = pages.writes
        self._has_changed = self._model_has_changed = True
        self._began_at = self._heartbeat_at = now
        self._model_at = now + 0.5 + len(pages) / 100_000
        # A summary reads every page, and must not hold up a large frontier's first fetches.
        self._busy_at = self._idle_at = now + len(pages) // 100_000 / 2

    def note(self, report: Report, now: float) -> None:
        """Take in an exchange's report, and the rows that any worker has written."""
        if report or self._writes != self._pages.writes:
            self._writes = self._pages.writes
            self._has_changed = self._model_has_changed = True
        elif not self._has_changed:
            self.idle_until = now

    def is_due(self, now: float) -> bool:
        return now >= (self._busy_at if self._has_changed else self._idle_at)

    def is_model_due(self, now: float) -> bool:
        return self._model_has_changed and now >= self._model_at

    def beats(self, now: float) -> bool:
        """Say whether to write a heartbeat now. A checkpoint counts as one."""
        if due := now >= self._heartbeat_at:
            self._heartbeat_at = now + HEARTBEAT_S
        return due

    def made(self, now: float) -> None:
        if self.is_model_due(now):
            # Commands read it too, so a young crawl saves it more often.
            self._model_at = now + min(now - self._began_at, MODEL_INTERVAL_S)
            self._model_has_changed = self._has_changed  # it may go on training
        pages = len(self._pages)
        self._busy_at = now + self._shortest_s + min(pages / 1000, 1.75 + pages / 50_000)
        self._idle_at = now + IDLE_INTERVAL_S
        if self._model_has_changed:
            self._idle_at = max(self._busy_at, self._model_at)
        self._has_changed, self._heartbeat_at = False, now + HEARTBEAT_S
