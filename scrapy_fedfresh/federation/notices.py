"""Where a federation's notices are on the board, and the count of bytes that go through it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from scrapy_fedfresh.federation.board import MOST_FRAMES, Board
from scrapy_fedfresh.federation.checkpoint import Checkpoint
from scrapy_fedfresh.federation.ciphers import digest_of
from scrapy_fedfresh.federation.faults import PeerError
from scrapy_fedfresh.federation.mailbox import Mailbox
from scrapy_fedfresh.federation.messages import Call, Hello
from scrapy_fedfresh.federation.parameters import Introduced, Parameters

# The head and the pulse are a few bytes that change when the checkpoint and the call do.
_HEAD, _CHECKPOINT, _PULSE, _CALL = b"h", b"checkpoint", b"p", b"call"
# Long enough for nodes that run monthly from cron to find the last checkpoint.
_TABLE_TTL_S = 90 * 86400
_FEED_TTL_STAGES = 30


@dataclass
class Stats:
    rounds_done: int = 0
    rounds_aborted: int = 0
    members: int = 0
    bytes_sent: int = 0
    bytes_received: int = 0


def pulse_of(call: Introduced[Call]) -> bytes:
    return digest_of(call.frame)[:6]


class Notices:
    def __init__(
        self, board: Board, charter: Parameters, stats: Stats, warn: Callable[[str], None]
    ) -> None:
        self._board = board
        self._charter = charter
        self._stats = stats
        self._warn = warn
        federation = digest_of(charter.admission.federation.encode()).hex()[:12]
        # All who name the federation share the register, so that they can tell why they differ.
        self._register = f"{federation}:members"
        self._state = f"{federation}:{charter.digest.hex()[:12]}"
        self._hello = charter.release + charter.introduce(Hello(), b"")
        self._admitted: set[bytes] = set()
        self._refused: dict[bytes, str] = {}

    def sign_in(self) -> None:
        self._put(self._register, {self._charter.identity.name: self._hello})

    def strike(self, names: Sequence[bytes]) -> None:
        self._admitted -= set(names)
        self._remove(self._register, names)

    def present(self) -> set[bytes]:
        """Return the names of the members in the register, and say why others do not count."""
        listed = self._board.names(self._register)
        self._stats.bytes_received += sum(map(len, listed))
        own = self._charter.identity.name
        if own not in listed:
            self.sign_in()
        self._admitted &= set(listed)
        said, self._refused = self._refused, {}
        unknown = [name for name in listed if name != own and name not in self._admitted]
        for start in range(0, len(unknown), MOST_FRAMES):
            names = unknown[start : start + MOST_FRAMES]
            for name, hello in zip(names, self._get(self._register, names), strict=True):
                try:
                    if hello and self._greet(name, hello) == name:
                        self._admitted.add(name)
                except PeerError as error:
                    self._refused[name] = str(error)
        for name, reason in self._refused.items():
            if said.get(name) != reason:
                self._warn(f"Sitting out rounds with another node: {reason}")
        return self._admitted | {own}

    def glance(self) -> tuple[bytes, bytes]:
        """Return the head of the posted checkpoint and the pulse of the open call."""
        head, pulse = self._get(self._state, [_HEAD, _PULSE])
        return head, pulse

    def checkpoint(self) -> Checkpoint:
        (sealed,) = self._get(self._state, [_CHECKPOINT])
        record = self._charter.admission.unseal(self._charter.identity, sealed)
        checkpoint = Checkpoint.from_record(self._charter, record)
        checkpoint.verify(self._charter)
        return checkpoint

    def post_checkpoint(self, checkpoint: Checkpoint) -> None:
        sealed = self._charter.admission.seal(checkpoint.record(self._charter))
        self._put(self._state, {_HEAD: checkpoint.head, _CHECKPOINT: sealed})

    def ask_for_checkpoint(self) -> None:
        """Remove the head, which makes members post their checkpoint again."""
        self._remove(self._state, [_HEAD])

    def call(self) -> Introduced[Call]:
        (frame,) = self._get(self._state, [_CALL])
        return self._charter.meet(Call, frame, b"")

    def post_call(self, call: Introduced[Call]) -> None:
        self._put(self._state, {_PULSE: pulse_of(call), _CALL: call.frame})

    def close_call(self, call: Introduced[Call]) -> None:
        if self.glance()[1] == pulse_of(call):
            self._remove(self._state, [_PULSE])

    def collect(self, mail: Mailbox) -> None:
        for topic, start in mail.cursors.items():
            frames = self._board.read(self._feed(mail, topic), start)
            mail.cursors[topic] += len(frames)
            self._stats.bytes_received += sum(map(len, frames))
            for frame in frames:
                mail.deliver(frame)

    def dispatch(self, mail: Mailbox) -> None:
        outbox, mail.outbox = mail.outbox, []
        for topic, frame in outbox:
            self._board.append(self._feed(mail, topic), frame, _FEED_TTL_STAGES * mail.stage_s)
            self._stats.bytes_sent += len(frame)

    def _greet(self, name: bytes, hello: bytes) -> bytes:
        ours = self._charter.release
        theirs, frame = hello[: len(ours)], hello[len(ours) :]
        if theirs[:2] != ours[:2]:
            raise PeerError(
                f"node {name.hex()} speaks protocol version {int.from_bytes(theirs[:2])} and this "
                f"one version {int.from_bytes(ours[:2])}; install the same release on both"
            )
        if theirs != ours:
            raise PeerError(
                f"node {name.hex()} has another model schema; install the same release on both"
            )
        return self._charter.meet(Hello, frame, b"").name

    def _feed(self, mail: Mailbox, topic: str) -> str:
        return f"{self._state}:round:{mail.context.hex()[:16]}:{topic}"

    def _put(self, table: str, fields: Mapping[bytes, bytes]) -> None:
        self._board.put(table, fields, _TABLE_TTL_S)
        self._stats.bytes_sent += sum(len(name) + len(value) for name, value in fields.items())

    def _get(self, table: str, names: Sequence[bytes]) -> list[bytes]:
        values = self._board.get(table, names)
        self._stats.bytes_sent += sum(map(len, names))
        self._stats.bytes_received += sum(map(len, values))
        return values

    def _remove(self, table: str, names: Sequence[bytes]) -> None:
        if names:
            self._board.remove(table, names)
            self._stats.bytes_sent += sum(map(len, names))
