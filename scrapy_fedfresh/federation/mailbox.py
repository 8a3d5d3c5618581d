"""One node's messages in one round. It is handed frames and the time, and does no I/O.

A stage is a generator that yields while it waits for the mailbox to fill.
"""

from collections.abc import Generator, Mapping
from typing import Any, TypeVar

from scrapy_fedfresh.federation.crypto import digest_of
from scrapy_fedfresh.federation.identity import name_of
from scrapy_fedfresh.federation.messages import M, Message, PeerError, Quit, RoundError
from scrapy_fedfresh.federation.parameters import Parameters, address_of

T = TypeVar("T")
Stage = Generator[None, None, T]

EVERYONE = "all"
_MOST_FRAMES = 4096
_MOST_REASON_CHARS = 200


def inbox_of(public: bytes) -> str:
    return name_of(public).hex()


class Mailbox:
    def __init__(self, parameters: Parameters, context: bytes, stage_s: float, now: float) -> None:
        self.parameters = parameters
        self.context = context
        self.stage_s = stage_s
        self.now = now
        self.inbox = inbox_of(parameters.identity.public)
        # How many frames have been read from each topic that this node follows.
        self.cursors = {EVERYONE: 0, self.inbox: 0}
        self.outbox: list[tuple[str, bytes]] = []
        self.received = 0
        self._frames: dict[type[Message], dict[bytes, bytes]] = {}
        self._verified: dict[tuple[bytes, bytes], Any] = {}

    def follow(self, topic: str) -> None:
        self.cursors.setdefault(topic, 0)

    def deliver(self, frame: bytes) -> None:
        """Keep the first frame of each kind from each sender."""
        self.received += 1
        if self.received > _MOST_FRAMES:
            raise PeerError("the board is flooded with messages")
        kind, name = address_of(frame)
        self._frames.setdefault(kind, {}).setdefault(name, frame)

    def post(self, topic: str, frame: bytes) -> None:
        if topic == self.inbox:
            self.deliver(frame)
        else:
            self.outbox.append((topic, frame))

    def send(self, topic: str, message: Message, scope: bytes = b"") -> None:
        """``scope`` is what the reader must have seen too, for the signature to hold."""
        self.post(topic, self.parameters.sign(message, digest_of(self.context, scope)))

    def frames(self, kind: type[Message]) -> Mapping[bytes, bytes]:
        return self._frames.get(kind, {})

    def read(self, kind: type[M], sender: bytes, scope: bytes = b"") -> M | None:
        frame = self.frames(kind).get(name_of(sender))
        if frame is None:
            return None
        if (frame, scope) not in self._verified:
            self._verified[frame, scope] = self.parameters.verify(
                kind, frame, digest_of(self.context, scope), sender
            )
        message: M = self._verified[frame, scope]
        return message

    def why_quit(self, sender: bytes) -> str | None:
        if (message := self.read(Quit, sender)) is None:
            return None
        return "".join(filter(str.isprintable, message.reason[:_MOST_REASON_CHARS]))

    def gather(
        self,
        kind: type[M],
        senders: Mapping[int, bytes],
        scope: bytes = b"",
        *,
        stages: float = 1,
        enough: int | None = None,
    ) -> Stage[dict[int, M]]:
        """Wait until enough senders have answered, none is left to answer, or time is up."""
        deadline = self.now + stages * self.stage_s
        while True:
            answers, pending = {}, False
            for seat, sender in senders.items():
                if (message := self.read(kind, sender, scope)) is not None:
                    answers[seat] = message
                    if len(answers) == enough:
                        return answers
                elif self.why_quit(sender) is None:
                    pending = True
            if not pending or self.now >= deadline:
                return answers
            yield

    def expect(
        self, kind: type[M], sender: bytes, scope: bytes = b"", *, stages: float = 2
    ) -> Stage[M]:
        """Wait for a leader or captain, who may first wait out a stage for someone else."""
        answers = yield from self.gather(kind, {0: sender}, scope, stages=stages)
        if not answers:
            raise RoundError(
                self.why_quit(sender)
                or f"no {kind.__name__} message came from leader {name_of(sender).hex()} in time"
            )
        return answers[0]
