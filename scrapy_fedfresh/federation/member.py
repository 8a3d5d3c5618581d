"""A node's life in a federation: keep up with checkpoints, answer calls, and call when due."""

import logging
from contextlib import suppress
from math import inf

import numpy as np

from scrapy_fedfresh.federation import events
from scrapy_fedfresh.federation.admission import Admission
from scrapy_fedfresh.federation.averaging import MOST_TERMS, Learner, contribution
from scrapy_fedfresh.federation.board import Board, BoardClient, BoardError, call_id_of
from scrapy_fedfresh.federation.checkpoint import Checkpoint
from scrapy_fedfresh.federation.crypto import KeyPair
from scrapy_fedfresh.federation.identity import Identity
from scrapy_fedfresh.federation.messages import Call, PeerError, RoundError
from scrapy_fedfresh.federation.parameters import Introduced, Parameters
from scrapy_fedfresh.federation.round import Round
from scrapy_fedfresh.model.columns import Floats
from scrapy_fedfresh.model.network import SIZE

logger = logging.getLogger(__name__)

# A group holds fewer than twice min_nodes, and must fit the sum's headroom.
MOST_MIN_NODES = (MOST_TERMS + 1) // 2

_POLLS_PER_INTERVAL = 10
_LEAST_STAGE_S = 2.0
_LEAST_POLL_S = 0.02
_EAGER_POLL_S = 0.5
# An eager leader that has enough members gives the others this long to answer.
_EAGER_SETTLE_S = 3.0
_MOST_CAUSES = 256


class Member:
    """Only differences between this node's own times matter, so nodes' clocks need not agree."""

    def __init__(
        self,
        identity: Identity,
        admission: Admission,
        board: Board,
        learner: Learner,
        *,
        interval_s: float,
        min_nodes: int = 3,
        record: bytes | None = None,
        eager: bool = False,
        listener: events.Listener | None = None,
    ) -> None:
        if not (interval_s > 0 and 1 <= min_nodes <= MOST_MIN_NODES):
            raise ValueError(f"interval_s must be positive, and min_nodes 1 to {MOST_MIN_NODES}")
        self.stats = events.Stats()
        self._listener = listener
        self._logged: set[events.Event] = set()
        self._parameters = Parameters(identity, admission, min_nodes)
        self._client = BoardClient(board, self._parameters, self._emit)
        self._learner = learner
        self._interval_s = interval_s
        self._stage_s = max(interval_s / _POLLS_PER_INTERVAL, _LEAST_STAGE_S)
        self._eager = eager
        self._checkpoint = self._restore(record)
        self._round: Round | None = None
        self._registered = False
        self._due: float | None = None
        self._heard_at = -inf
        self._refused_at = -inf
        self._call_id = b""

    @property
    def in_round(self) -> bool:
        """Whether others are counting on this node just now."""
        return self._round is not None

    def step(self, now: float) -> float:
        """Do what can be done without waiting, and return when to be called next."""
        try:
            if self._round is None or self._round.seating is None:
                self._poll(now)
            if self._round is not None:
                self._advance(self._round, now)
        except RoundError as error:
            if self._round is not None and self._round.seating is None:
                with suppress(BoardError):  # A dead leader's call would hold up each newcomer.
                    self._client.close_call(self._round.call)
            self._abort(str(error))
        except BoardError as error:
            self._registered = False
            self._warn(f"Cannot use the federation's board, and will keep trying: {error}")
            self._abort("the board is unreachable or refuses")
        except Exception:
            self._abort("a member had an error of its own")
            raise
        return now + self._pause_s(now)

    def leave(self) -> None:
        """Tell the others not to wait for this node. A later ``step`` would join again."""
        self._abort("a member that the round needs has left")
        self._registered = False
        with suppress(BoardError):
            self._client.unregister([self._parameters.identity.name])

    def _restore(self, record: bytes | None) -> Checkpoint:
        # Our own record's signatures were checked when it came, and its signers may have left.
        if record:
            try:
                return Checkpoint.from_record(self._parameters, record)
            except PeerError as error:
                self._warn(f"Not starting from the stored checkpoint: {error}")
        return Checkpoint.initial()

    def _poll(self, now: float) -> None:
        """Between rounds, and until a round is seated, follow the newest checkpoint and call."""
        # The second bound matters when the clock is set back.
        first_due = now if self._eager else now + self._interval_s
        self._due = first_due if self._due is None else min(self._due, now + self._interval_s)
        if not self._parameters.admission.admits(self._parameters.identity):
            self._warn("Sitting out: this node is not a member, as its key is not in the roster")
            if not self._registered:
                self._client.register()
                self._registered = True
            return
        head, call_id = self._client.latest()
        self._reconcile(head, now)
        if not self._registered:
            self._count_members()
            self._client.register()
            self._registered = True
        if call_id and call_id != self._call_id:
            self._answer(now)
            self._call_id = call_id
        if self._round is None and now >= self._due:
            present = self._count_members()
            if len(present) >= self._parameters.min_nodes:
                self._call(present, now)

    def _reconcile(self, head: bytes, now: float) -> None:
        if head < self._checkpoint.head and self._checkpoint.number:
            self._client.post_checkpoint(self._checkpoint)
        elif head > self._checkpoint.head:
            try:
                posted = self._client.checkpoint()
                if posted.head <= self._checkpoint.head:
                    raise PeerError("it is older than the board claims, so it was replayed")
            except PeerError as error:
                self._warn(f"Refusing the checkpoint on the board: {error}")
                if now >= self._refused_at + self._interval_s:
                    self._refused_at = now
                    self._client.ask_for_checkpoint()
                return
            self._withdraw("a newer checkpoint appeared")
            self._adopt(posted)
            self._due = now if self._eager else now + self._interval_s

    def _count_members(self) -> set[bytes]:
        present, needed = self._client.present(), self._parameters.min_nodes
        self._emit(events.MembersSeen(len(present)))
        if len(present) < needed:
            self._emit(events.Waiting(len(present), needed))
        return present

    def _answer(self, now: float) -> None:
        try:
            call = self._client.call()
        except PeerError as error:
            self._warn(f"Ignoring a call to a round: {error}")
            return
        if self._round is not None and self._round.call == call:
            return
        if call.message.base != self._checkpoint.head:
            self._emit(events.OtherModelCalled())
        elif call.public != self._parameters.identity.public:  # Ours is from before a restart.
            # Of two calls made at once, the board keeps the later, and everyone moves to it.
            self._withdraw("another member took the lead")
            self._client.register()  # A leader may have removed this node for missing a round.
            self._enter(call, now).join(self._contribution(), self._learner.spend)

    def _call(self, present: set[bytes], now: float) -> None:
        channel = KeyPair()
        message = Call(self._checkpoint.head, channel.public)
        frame = self._parameters.introduce(message, b"")
        call = Introduced(self._parameters.identity.public, message, frame)
        self._client.post_call(call)
        self._call_id = call_id_of(call)
        attempt = self._enter(call, now)
        attempt.join(self._contribution(), self._learner.spend)
        attempt.lead(channel, present, _EAGER_SETTLE_S if self._eager else inf)

    def _enter(self, call: Introduced[Call], now: float) -> Round:
        self._heard_at = now
        self._due = now + self._interval_s
        if self._eager:  # Should this attempt fail, try again soon.
            self._due = now + min(self._interval_s, _EAGER_SETTLE_S)
        self._round = Round(
            self._parameters, call, self._checkpoint, self._emit, self._stage_s, now
        )
        return self._round

    def _contribution(self) -> Floats | None:
        update = self._learner.update(self._checkpoint.weights)
        finite = np.isfinite(update.delta).all() and np.isfinite(update.regret)
        if update.delta.shape != (SIZE,) or not finite:
            self._warn("Contributing nothing: this node's update is malformed or not finite")
            return None
        return contribution(update) if update.examples > 0 and update.delta.any() else None

    def _advance(self, attempt: Round, now: float) -> None:
        mail = attempt.mail
        received, was_open = mail.received, attempt.seating is None
        self._client.collect(mail)
        attempt.advance(now)
        if mail.outbox or mail.received > received:
            self._heard_at = now
        if attempt.leader and attempt.result:  # First, or each member would post it on seeing none.
            self._client.post_checkpoint(attempt.result)
        self._client.dispatch(mail)
        if attempt.seating and was_open:
            self._emit(events.MembersSeen(attempt.seating.members))
            self._close_call(attempt)
        if attempt.result:
            self._round = None
            self._adopt(attempt.result)
            self._emit(events.RoundDone(attempt.result.number))
            if self._eager:
                self._eager, self._due = False, now + self._interval_s

    def _close_call(self, attempt: Round) -> None:
        if attempt.leader:
            self._client.close_call(attempt.call)
            self._client.unregister(sorted(attempt.leader.absent))

    def _adopt(self, checkpoint: Checkpoint) -> None:
        digest, record = checkpoint.digest.hex(), checkpoint.record(self._parameters)
        self._learner.agree(checkpoint.weights, checkpoint.number, digest, record)
        self._checkpoint = checkpoint

    def _abort(self, reason: str) -> None:
        if self._round is not None:
            self._emit(events.RoundAborted(self._checkpoint.number + 1, reason))
            self._withdraw(reason)

    def _withdraw(self, reason: str) -> None:
        attempt, self._round = self._round, None
        if attempt is None:
            return
        attempt.mail.outbox.clear()
        attempt.quit(reason)
        with suppress(BoardError):
            self._client.dispatch(attempt.mail)
            if attempt.seating is None:
                self._close_call(attempt)

    def _pause_s(self, now: float) -> float:
        idle_s = self._interval_s / _POLLS_PER_INTERVAL
        if self._eager:
            idle_s = min(idle_s, _EAGER_POLL_S)
        if self._round is not None:
            # Answers come in bursts: look again soon after one, and less often as silence lasts.
            return max(min((now - self._heard_at) / 3, idle_s / 2), _LEAST_POLL_S)
        if self._due is not None and self._due > now:
            idle_s = min(idle_s, self._due - now)
        return max(idle_s, _LEAST_POLL_S)

    def _warn(self, text: str) -> None:
        self._emit(events.Problem(text))

    def _emit(self, event: events.Event) -> None:
        self.stats.count(event)
        if self._listener:
            self._listener(event)
        # Each line is logged once, until a round succeeds.
        if isinstance(event, events.RoundDone):
            self._logged.clear()
        elif event.level and event not in self._logged and len(self._logged) < _MOST_CAUSES:
            self._logged.add(event)
            logger.log(event.level, "Federation: %s", event)
