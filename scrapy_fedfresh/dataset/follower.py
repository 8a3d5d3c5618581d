"""Brings the dataset's events to a target from a thread of its own, and waits out its absence."""

import logging
import math
import random
import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager, suppress
from time import monotonic, time
from typing import Any, Protocol, TypeVar

from msgspec.structs import replace

from scrapy_fedfresh.errors import FedfreshError, SettingError, StateError
from scrapy_fedfresh.storage.base import Store
from scrapy_fedfresh.storage.items import Delivery, Entry, Event, ItemReader
from scrapy_fedfresh.storage.schema import Document

logger = logging.getLogger(__name__)

T = TypeVar("T")

POLL_S = 0.5  # a shorter one delivers sooner, in smaller batches
FIRST_PAUSE_S, LONGEST_PAUSE_S = 0.25, 300.0
LONGEST_RETRY_AFTER_S = 86_400.0
# At the end of a crawl, a target is given up when it has taken nothing for this long, if it fails,
PATIENCE_S = 5.0
# or for this long, if it is silent or has asked for a pause.
SILENCE_S = 20.0
# The others wait this long for a worker that was killed in its turn.
TURN_S = 4.0


class TargetError(FedfreshError):
    """Trouble after which the target is tried again. The message holds no secret.

    A target that is there and turns its events down has ``refused``, and needs the user's help.
    """

    def __init__(self, message: str, retry_after_s: float = 0.0, *, refused: bool = False) -> None:
        super().__init__(message)
        self.refused = refused
        self.retry_after_s = min(retry_after_s, LONGEST_RETRY_AFTER_S)


class Target(Protocol):
    document: Document[Delivery]
    address: str  # a digest
    most_polls: int  # the events of up to this many go together, while they keep coming

    @property
    def active_at(self) -> float:
        """The monotonic time of its latest sign of life within a step, which may be long."""

    def begin(self, state: str, cursor: int) -> None:
        """Learn the state's name, and the cursor at which this run has found it."""

    def deliver(self, reader: ItemReader, delivery: Delivery) -> Generator[Delivery]:
        """Catch up, and yield at each step what must be stored before the next.

        Raise ``TargetError`` to be tried again, and ``SettingError`` if that would not help.
        """

    def close(self) -> None: ...


class _InterruptedError(Exception):
    """The turn has lapsed, or the crawl has ended."""


class _WatchedReader(ItemReader):
    """A target that goes through a large dataset is at work, though it takes no step."""

    def __init__(self, store: Store, note_progress: Callable[[], None]) -> None:
        super().__init__(store)
        self._note_progress = note_progress

    def all_entries(self) -> Iterator[dict[int, Entry]]:
        return self._watched(super().all_entries())

    def events(self, after: int, last: int) -> Iterator[Event]:
        return self._watched(super().events(after, last))

    def _watched(self, parts: Iterator[T]) -> Iterator[T]:
        for part in parts:
            self._note_progress()
            yield part


class Follower:
    """One worker at a time has the turn to deliver, and it alone writes the ``Delivery``."""

    def __init__(
        self,
        target: Target,
        open_store: Callable[[], Store],
        commit: Callable[[dict[str, Any]], None],
    ) -> None:
        self.name = target.document.name
        self.refusal: str | None = None
        self.thread = threading.Thread(target=self._run, name=f"fedfresh-{self.name}", daemon=True)
        self._target = target
        self._open_store = open_store
        self._commit = commit
        self._store: Store | None = None
        self._delivery = Delivery(target.address)
        self._problem: str | None = None
        self._pause_s, self._polls = FIRST_PAUSE_S, 1
        self._has_caught_up = self._is_draining = self._is_drained = self._has_left = False
        self._has_set_aside = self._has_delivered = False  # in this run
        # A fill moves without advancing the cursor, and may do so anew after each failure.
        self._moved_at = self._advanced_at = self._turn_until = -math.inf
        self._wake = threading.Event()
        self._saving = threading.RLock()

    def drain(self) -> None:
        """Have the thread deliver all that is committed by now, and then end."""
        self._moved_at = self._advanced_at = monotonic()
        self._pause_s, self._is_draining = FIRST_PAUSE_S, True
        self._wake.set()

    def recheck(self) -> None:
        """Have the target asked at the next step, even if there is no new event."""
        self._has_caught_up = False

    @property
    def is_worth_waiting_for(self) -> bool:
        heard_at = max(self._moved_at, self._target.active_at)
        return self.thread.is_alive() and monotonic() < heard_at + SILENCE_S

    def leave(self) -> None:
        """Write no more to the state, whatever the thread is stuck in. This blocks."""
        with self._saving:
            if not (self._is_drained or self.refusal or self._delivery.gone):
                problem = self._problem or "It had not caught up when the crawl ended."
                outlook = "tries again" if self._delivery.refused else "catches up"
                logger.warning("The %s is behind. %s The next run %s.", self.name, problem, outlook)
                with suppress(_InterruptedError, StateError):
                    self._save(replace(self._delivery, problem=problem))
            self._has_left = True
        self._wake.set()

    def _run(self) -> None:
        try:
            while not self._has_left and (wait_s := self._step()) is not None:
                self._wake.wait(wait_s)
                self._wake.clear()
        finally:
            self._target.close()
            if self._store:
                self._store.close()

    def _step(self) -> float | None:
        """Return the time until the next step, or None if there is none."""
        is_last, cursor = self._is_draining, self._delivery.cursor
        try:
            self._store = self._store or self._open_store()
            if self._catch_up(self._store, check=is_last or not self._has_caught_up):
                self._is_drained = is_last
                is_busy = self._delivery.cursor > cursor
                self._polls = min(2 * self._polls, self._target.most_polls) if is_busy else 1
                return None if is_last else self._polls * POLL_S
            if not (wait_s := self._asked_wait_s()):  # it is another worker's turn
                return POLL_S / 10 if is_last else POLL_S
            self._problem = self._delivery.problem
        except _InterruptedError:
            return 0.0
        except SettingError as error:
            self.refusal = str(error)
            return None
        except Exception as error:  # whatever happens here, the crawl goes on
            wait_s = self._note_failure(error)
            if self._delivery.gone:
                return None
        patience_s = SILENCE_S if self._asked_wait_s() else PATIENCE_S
        return None if is_last and monotonic() + wait_s > self._advanced_at + patience_s else wait_s

    def _catch_up(self, store: Store, *, check: bool) -> bool:
        """Say whether the target is up to date. Only a ``check`` asks it when nothing is new."""
        reader = _WatchedReader(store, self._note_progress)
        self._read(store)
        head = reader.head()
        if not (check or self._delivery.problem) and head and head.last == self._delivery.cursor:
            return True
        until = monotonic() + TURN_S
        if self._asked_wait_s() or store.take_turn(self.thread.name, TURN_S):
            return False
        self._turn_until = until
        with self._keeping_turn(store):
            self._read(store)
            if self._asked_wait_s():
                return False
            self._deliver(reader)
        self._has_caught_up = True
        return True

    def _deliver(self, reader: ItemReader) -> None:
        try:
            with closing(self._target.deliver(reader, self._delivery)) as steps:
                for step in steps:
                    self._note_step(step)
            self._note_success()
            if self._is_draining and self._has_set_aside and not self._has_delivered:
                problem = "It has refused every event of this run, and they were set aside."
                self._save(replace(self._delivery, problem=problem, refused=True))
        except Exception as error:
            if not isinstance(error, _InterruptedError | StateError):
                self._save(_failed(self._delivery, error))
            raise

    def _note_step(self, step: Delivery) -> None:
        before = self._delivery
        self._save(replace(step, problem=before.problem, refused=before.refused))
        self._note_progress()
        if step.cursor > before.cursor:
            is_set_aside = step.set_aside > before.set_aside
            self._has_set_aside |= is_set_aside
            self._has_delivered |= bool(before.sending) and not is_set_aside
            self._note_success()

    def _note_progress(self) -> None:
        self._moved_at = monotonic()

    def _note_success(self) -> None:
        self._save(replace(self._delivery, problem=None, refused=False, retry_at=0.0))
        if self._problem:
            logger.info("The %s is back.", self.name)
        self._problem, self._pause_s, self._advanced_at = None, FIRST_PAUSE_S, monotonic()

    def _note_failure(self, error: Exception) -> float:
        problem = _describe(error)
        if problem != self._problem and not self._has_left:
            logger.warning(
                "The %s cannot take events, which are kept for it. %s",
                self.name,
                problem,
                exc_info=not isinstance(error, FedfreshError),
            )
        self._problem, self._has_caught_up = problem, False
        pause_s, self._pause_s = self._pause_s, min(2 * self._pause_s, LONGEST_PAUSE_S)
        return max(pause_s * random.uniform(1, 1.2), self._asked_wait_s())  # noqa: S311

    def _asked_wait_s(self) -> float:
        wait_s = self._delivery.retry_at - time()
        # A longer one shows that the clock has gone back.
        return wait_s if 0 < wait_s <= LONGEST_RETRY_AFTER_S else 0.0

    def _read(self, store: Store) -> None:
        stored = self._target.document.read(store)
        if stored is None:
            stored = Delivery(self._target.address)
        elif stored.target != self._target.address:  # it may be the same receiver
            stored = Delivery(self._target.address, removals_after=stored.knows_removals_to)
        if stored != self._delivery:  # by another worker
            self._note_progress()
        self._delivery = stored

    def _save(self, delivery: Delivery) -> None:
        with self._saving:
            if self._has_left or monotonic() > self._turn_until:
                raise _InterruptedError
            if delivery != self._delivery:
                self._commit({self.name: self._target.document.encode(delivery)})
                self._delivery = delivery

    @contextmanager
    def _keeping_turn(self, store: Store) -> Iterator[None]:
        """Renew a short turn from another thread, since a target may take long to answer."""
        done = threading.Event()

        def renew() -> None:
            with suppress(StateError):
                while not done.wait(TURN_S / 4) and not self._has_left:
                    if (now := monotonic()) > self._turn_until:
                        return
                    store.take_turn(self.thread.name, TURN_S, holding=True)
                    self._turn_until = now + TURN_S

        renewer = threading.Thread(target=renew, name=f"{self.thread.name}-turn", daemon=True)
        renewer.start()
        try:
            yield
        finally:
            done.set()
            renewer.join()
            until, self._turn_until = self._turn_until, -math.inf
            if monotonic() < until:
                store.take_turn(self.thread.name, 0.0, holding=True)


def _failed(delivery: Delivery, error: Exception) -> Delivery:
    if not isinstance(error, TargetError):  # waiting will not mend it
        return replace(delivery, problem=_describe(error), refused=True, retry_at=0.0)
    retry_at = error.retry_after_s and time() + error.retry_after_s
    return replace(delivery, problem=str(error), refused=error.refused, retry_at=retry_at)


def _describe(error: Exception) -> str:
    return str(error) if isinstance(error, FedfreshError) else f"Unexpected {type(error).__name__}."
