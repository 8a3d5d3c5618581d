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
from scrapy_fedfresh.federation.pacing import MIN_NODES, PATIENCE_S, is_due
from scrapy_fedfresh.federation.parameters import Introduced, Parameters
from scrapy_fedfresh.federation.round import Round
from scrapy_fedfresh.model.columns import Floats
from scrapy_fedfresh.model.network import SIZE

logger = logging.getLogger(__name__)

# A group holds fewer than twice min_nodes, and must fit the sum's headroom.
MOST_MIN_NODES = (MOST_TERMS + 1) // 2

# When evidence paces the rounds: the least time between two, and between looks for a new model.
PACED_INTERVAL_S = 600.0
PACED_LOOK_S = 3600.0

_POLLS_PER_INTERVAL = 10
_LEAST_STAGE_S = 2.0
_LEAST_POLL_S = 0.02
_EAGER_POLL_S = 0.5
# An eager leader that has enough members gives the others this long to answer.
_EAGER_SETTLE_S = 3.0
_MOST_CAUSES = 256


class Member:
    """Calls a round every ``interval_s``, or without one, when the evidence is worth a round.

    An ``eager`` member calls as soon as it can. Only differences between this node's own times
    matter, so nodes' clocks need not agree.
    """

    def __init__(
        self,
        identity: Identity,
        admission: Admission,
        board: Board,
        learner: Learner,
        *,
        interval_s: float | None = None,
        min_nodes: int = MIN_NODES,
        record: bytes | None = None,
        eager: bool = False,
        listener: events.Listener | None = None,
    ) -> None:
        self._paced = interval_s is None and not eager
        interval_s = PACED_INTERVAL_S if interval_s is None else interval_s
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
        self._admitted = admission.admits(identity)
        self._registered = False
        self._present: set[bytes] = set()
        self._idle: set[bytes] = set()
        self._ready_at: float | None = None
        self._looked_at = -inf
        self._due: float | None = None
        self._heard_at = -inf
        self._refused_at = -inf
        self._call_id = b""

    @property
    def in_round(self) -> bool:
        """Whether others are counting on this node just now."""
        return self._round is not None

    @property
    def head(self) -> bytes:
        return self._checkpoint.head

    @property
    def ready(self) -> bool:
        """Whether this node has enough new evidence to take a seat."""
        return self._learner.revisits().earn_seat(paced=self._paced)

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
        if self._due is None:
            self._due = now if self._eager or self._paced else now + self._interval_s
        # This bound matters when the clock is set back.
        self._due = min(self._due, now + (PATIENCE_S if self._paced else self._interval_s))
        if not self._admitted:
            self._warn("Sitting out: this node is not a member, as its key is not in the roster")
            if not self._registered:
                self._client.register()
                self._registered = True
            return
        ready = self.ready
        call_id = self._client.call_id() if ready else b""
        called = call_id not in (b"", self._call_id)
        rested = self._paced and self._registered and 0 <= now - self._looked_at < PACED_LOOK_S
        if called or not rested or (ready and now >= self._due):
            self._look(now)
        self._announce(now, ready=ready)
        if called:
            self._answer(now)
            self._call_id = call_id
        if self._round is None and self._ready_at is not None and now >= self._due:
            self._call_if_due(now, self._ready_at)

    def _look(self, now: float) -> None:
        self._looked_at = now
        self._reconcile(self._client.head(), now)
        if not self._registered or len(self._present) < self._parameters.min_nodes:
            self._count_members()

    def _announce(self, now: float, *, ready: bool) -> None:
        if not self._registered or ready != (self._ready_at is not None):
            self._client.announce(ready=ready)
        self._registered = True
        if not ready:
            self._ready_at = None
        elif self._ready_at is None or self._ready_at > now:
            self._ready_at = now

    def _call_if_due(self, now: float, ready_at: float) -> None:
        self._count_members()
        ready, needed = self._client.ready() & self._present, self._parameters.min_nodes
        if len(ready) < needed <= len(self._present):
            self._emit(events.TooFewReady(len(ready), needed))
        if is_due(len(ready), len(self._present), needed, now - ready_at if self._paced else inf):
            self._call(ready, now)
        elif self._paced:  # Until then, it is for the last member that gets ready to call.
            self._due = max(ready_at + PATIENCE_S, now + PACED_LOOK_S)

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
            self._registered = False  # The leader took those without a seat off the list.
            self._due = now if self._eager else now + self._interval_s

    def _count_members(self) -> None:
        self._present, needed = self._client.present(), self._parameters.min_nodes
        self._emit(events.MembersSeen(len(self._present)))
        if len(self._present) < needed:
            self._emit(events.Waiting(len(self._present), needed))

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
            if (values := self._contribution()) is not None:
                self._enter(call, now).join(values, self._learner.spend)

    def _call(self, ready: set[bytes], now: float) -> None:
        if (values := self._contribution()) is None:
            self._due = now + self._interval_s
            return
        self._idle = self._present - ready
        channel = KeyPair()
        message = Call(self._checkpoint.head, channel.public)
        frame = self._parameters.introduce(message, b"")
        call = Introduced(self._parameters.identity.public, message, frame)
        self._client.post_call(call)
        self._call_id = call_id_of(call)
        attempt = self._enter(call, now)
        attempt.join(values, self._learner.spend)
        attempt.lead(channel, ready, len(self._idle), _EAGER_SETTLE_S if self._eager else inf)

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
        return contribution(update) if update.delta.any() else None

    def _advance(self, attempt: Round, now: float) -> None:
        mail = attempt.mail
        received, was_open = mail.received, attempt.seating is None
        self._client.collect(mail)
        attempt.advance(now)
        if mail.outbox or mail.received > received:
            self._heard_at = now
        if attempt.leader and attempt.result:  # First, or each member would post it on seeing none.
            # Idle members that are alive come back when they see the checkpoint.
            self._client.unregister(sorted(self._idle))
            self._client.post_checkpoint(attempt.result)
        self._client.dispatch(mail)
        if attempt.seating and was_open:
            self._emit(events.MembersSeen(attempt.seating.members))
            self._close_call(attempt)
        if attempt.result:
            self._round = None
            self._adopt(attempt.result)
            self._emit(events.RoundDone(attempt.result.number))
            self._announce(now, ready=self.ready)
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
