"""What a member reports, and the stats and stored status that follow from it."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from time import time
from typing import ClassVar

from msgspec import Struct, structs

from scrapy_fedfresh.storage.schema import FederationStatus

_LONGEST_PROBLEM = 500


class Event(Struct, frozen=True):
    """One with a ``level`` is logged, as its ``template`` filled with its fields."""

    level: ClassVar[int] = logging.NOTSET
    template: ClassVar[str] = ""

    def __str__(self) -> str:
        return self.template.format_map(structs.asdict(self))


class Traffic(Event, frozen=True):
    """Bytes of payload went through the board."""

    sent: int = 0
    received: int = 0


class MembersSeen(Event, frozen=True):
    count: int


class RoundDone(Event, frozen=True):
    number: int


class RoundAborted(Event, frozen=True):
    level, template = logging.WARNING, "Round {number} aborted: {cause}"
    number: int
    cause: str


class Waiting(Event, frozen=True):
    level = logging.INFO
    template = "Waiting for enough members: {present} of {needed}, to train the model together"
    present: int
    needed: int


class TooFewReady(Event, frozen=True):
    level = logging.INFO
    template = "Waiting for members with enough new revisits: {ready} of {needed}"
    ready: int
    needed: int


class OtherModelCalled(Event, frozen=True):
    level, template = logging.INFO, "Ignoring a call to a round that starts from another model"


class Problem(Event, frozen=True):
    level, template = logging.WARNING, "{text}"
    text: str


Listener = Callable[[Event], None]


@dataclass
class Stats:
    rounds_done: int = 0
    rounds_aborted: int = 0
    members: int = 0
    bytes_sent: int = 0
    bytes_received: int = 0

    def count(self, event: Event) -> None:
        match event:
            case Traffic(sent, received):
                self.bytes_sent += sent
                self.bytes_received += received
            case MembersSeen(count):
                self.members = count
            case RoundDone():
                self.rounds_done += 1
            case RoundAborted():
                self.rounds_aborted += 1


class StatusListener:
    """Keeps what ``status`` shows of this node's part in its federation."""

    def __init__(self, name: str, needed: int) -> None:
        self._status = FederationStatus(name, needed)
        self._stats = Stats()

    def __call__(self, event: Event) -> None:
        self._stats.count(event)
        if isinstance(event, RoundAborted):
            self._status.last_abort = time(), _storable(event.cause)
        if isinstance(event, RoundDone):
            self._status.problem = None
        elif event.level >= logging.WARNING:
            self._status.problem = _storable(str(event))

    def status(self) -> FederationStatus:
        counts = ("members", "rounds_done", "rounds_aborted")
        return structs.replace(self._status, **{x: getattr(self._stats, x) for x in counts})


def _storable(text: str) -> str:
    return text[:_LONGEST_PROBLEM].encode(errors="replace").decode()
