"""A node's life in a federation: keep up with checkpoints, answer calls, and call when due."""

import logging
from contextlib import suppress
from math import inf

import numpy as np

from scrapy_fedfresh.federation.admission import Admission
from scrapy_fedfresh.federation.averaging import contribution
from scrapy_fedfresh.federation.board import Board, BoardError
from scrapy_fedfresh.federation.checkpoint import Checkpoint
from scrapy_fedfresh.federation.ciphers import KeyPair
from scrapy_fedfresh.federation.faults import PeerError, RoundError
from scrapy_fedfresh.federation.identity import Identity
from scrapy_fedfresh.federation.learner import Learner
from scrapy_fedfresh.federation.messages import Call
from scrapy_fedfresh.federation.notices import Notices, Stats, pulse_of
from scrapy_fedfresh.federation.parameters import Introduced, Parameters
from scrapy_fedfresh.federation.quantisation import MOST_TERMS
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
    ) -> None:
        if not (interval_s > 0 and 1 <= min_nodes <= MOST_MIN_NODES):
            raise ValueError(f"interval_s must be positive, and min_nodes 1 to {MOST_MIN_NODES}")
        self.stats = Stats()
        self._said: set[str] = set()
        self._charter = Parameters(identity, admission, min_nodes)
        self._notices = Notices(board, self._charter, self.stats, self._warn)
        self._learner = learner
        self._interval_s = interval_s
        self._stage_s = max(interval_s / _POLLS_PER_INTERVAL, _LEAST_STAGE_S)
        self._eager = eager
        self._checkpoint = self._restore(record)
        self._round: Round | None = None
        self._signed_in = False
        self._due: float | None = None
        self._heard_at = -inf
        self._refused_at = -inf
        self._pulse = b""

    @property
    def in_round(self) -> bool:
        """Whether others are counting on this node just now."""
        return self._round is not None

    def step(self, now: float) -> float:
        """Do what can be done without waiting, and return when to be called next."""
        try:
            if self._round is None or self._round.seating is None:
                self._watch(now)
            if self._round is not None:
                self._play(self._round, now)
        except RoundError as error:
            if self._round is not None and self._round.seating is None:
                with suppress(BoardError):  # A dead leader's call would hold up each newcomer.
                    self._notices.close_call(self._round.call)
            self._abort(str(error))
        except BoardError as error:
            self._signed_in = False
            self._warn(f"Cannot use the federation's board, and will keep trying: {error}")
            self._abort("the board is unreachable or refuses")
        except Exception:
            self._abort("a member had an error of its own")
            raise
        return now + self._pause_s(now)

    def leave(self) -> None:
        """Tell the others not to wait for this node. A later ``step`` would join again."""
        self._abort("a member that the round needs has left")
        self._signed_in = False
        with suppress(BoardError):
            self._notices.strike([self._charter.identity.name])

    def _restore(self, record: bytes | None) -> Checkpoint:
        # Our own record's signatures were checked when it came, and its signers may have left.
        if record:
            try:
                return Checkpoint.from_record(self._charter, record)
            except PeerError as error:
                self._warn(f"Not starting from the stored checkpoint: {error}")
        return Checkpoint.initial()

    def _watch(self, now: float) -> None:
        """Between rounds, and until a round is seated, follow the newest checkpoint and call."""
        # The second bound matters when the clock is set back.
        first_due = now if self._eager else now + self._interval_s
        self._due = first_due if self._due is None else min(self._due, now + self._interval_s)
        if not self._charter.admission.admits(self._charter.identity):
            self._warn("Sitting out: this node is not a member, as its key is not in the roster")
            if not self._signed_in:
                self._notices.sign_in()
                self._signed_in = True
            return
        head, pulse = self._notices.glance()
        self._reconcile(head, now)
        if not self._signed_in:
            self._count_members()
            self._notices.sign_in()
            self._signed_in = True
        if pulse and pulse != self._pulse:
            self._answer(now)
            self._pulse = pulse
        if self._round is None and now >= self._due:
            present = self._count_members()
            if len(present) >= self._charter.min_nodes:
                self._call(present, now)

    def _reconcile(self, head: bytes, now: float) -> None:
        if head < self._checkpoint.head and self._checkpoint.number:
            self._notices.post_checkpoint(self._checkpoint)
        elif head > self._checkpoint.head:
            try:
                posted = self._notices.checkpoint()
                if posted.head <= self._checkpoint.head:
                    raise PeerError("it is older than the board claims, so it was replayed")
            except PeerError as error:
                self._warn(f"Refusing the checkpoint on the board: {error}")
                if now >= self._refused_at + self._interval_s:
                    self._refused_at = now
                    self._notices.ask_for_checkpoint()
                return
            self._withdraw("a newer checkpoint appeared")
            self._adopt(posted)
            self._due = now if self._eager else now + self._interval_s

    def _count_members(self) -> set[bytes]:
        present, needed = self._notices.present(), self._charter.min_nodes
        self.stats.members = len(present)
        if len(present) < needed:
            self._say(logging.INFO, f"Waiting for enough members: {len(present)} of {needed}")
        return present

    def _answer(self, now: float) -> None:
        try:
            call = self._notices.call()
        except PeerError as error:
            self._warn(f"Ignoring a call to a round: {error}")
            return
        if self._round is not None and self._round.call == call:
            return
        if call.message.base != self._checkpoint.head:
            self._say(logging.INFO, "Ignoring a call to a round that starts from another model")
        elif call.public != self._charter.identity.public:  # Ours is from before a restart.
            # Of two calls made at once, the board keeps the later, and everyone moves to it.
            self._withdraw("another member took the lead")
            self._notices.sign_in()  # A leader may have struck this node off for missing a round.
            self._enter(call, now).join(self._contribution(), self._learner.spend)

    def _call(self, present: set[bytes], now: float) -> None:
        channel = KeyPair()
        message = Call(self._checkpoint.head, channel.public)
        frame = self._charter.introduce(message, b"")
        call = Introduced(self._charter.identity.public, message, frame)
        self._notices.post_call(call)
        self._pulse = pulse_of(call)
        attempt = self._enter(call, now)
        attempt.join(self._contribution(), self._learner.spend)
        attempt.lead(channel, present, _EAGER_SETTLE_S if self._eager else inf)

    def _enter(self, call: Introduced[Call], now: float) -> Round:
        self._heard_at = now
        self._due = now + self._interval_s
        if self._eager:  # Should this attempt fail, try again soon.
            self._due = now + min(self._interval_s, _EAGER_SETTLE_S)
        self._round = Round(self._charter, call, self._checkpoint, self._warn, self._stage_s, now)
        return self._round

    def _contribution(self) -> Floats | None:
        update = self._learner.update(self._checkpoint.weights)
        finite = np.isfinite(update.delta).all() and np.isfinite(update.regret)
        if update.delta.shape != (SIZE,) or not finite:
            self._warn("Contributing nothing: this node's update is malformed or not finite")
            return None
        return contribution(update) if update.examples > 0 and update.delta.any() else None

    def _play(self, attempt: Round, now: float) -> None:
        mail = attempt.mail
        received, was_open = mail.received, attempt.seating is None
        self._notices.collect(mail)
        attempt.advance(now)
        if mail.outbox or mail.received > received:
            self._heard_at = now
        if attempt.leader and attempt.result:  # First, or each member would post it on seeing none.
            self._notices.post_checkpoint(attempt.result)
        self._notices.dispatch(mail)
        if attempt.seating and was_open:
            self.stats.members = attempt.seating.members
            if attempt.leader:
                self._close_lobby(attempt)
        if attempt.result:
            self._round = None
            self._adopt(attempt.result)
            self.stats.rounds_done += 1
            self._said.clear()
            if self._eager:
                self._eager, self._due = False, now + self._interval_s

    def _close_lobby(self, attempt: Round) -> None:
        self._notices.close_call(attempt.call)
        if attempt.leader:
            self._notices.strike(sorted(attempt.leader.absent))

    def _adopt(self, checkpoint: Checkpoint) -> None:
        digest, record = checkpoint.digest.hex(), checkpoint.record(self._charter)
        self._learner.agree(checkpoint.weights, checkpoint.number, digest, record)
        self._checkpoint = checkpoint

    def _abort(self, reason: str) -> None:
        if self._round is not None:
            self.stats.rounds_aborted += 1
            self._warn(f"Round {self._checkpoint.number + 1} aborted: {reason}")
            self._withdraw(reason)

    def _withdraw(self, reason: str) -> None:
        attempt, self._round = self._round, None
        if attempt is None:
            return
        attempt.mail.outbox.clear()
        attempt.quit(reason)
        with suppress(BoardError):
            self._notices.dispatch(attempt.mail)
            if attempt.leader and attempt.seating is None:
                self._close_lobby(attempt)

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
        self._say(logging.WARNING, text)

    def _say(self, level: int, text: str) -> None:
        """Log each cause once, until a round succeeds."""
        if text not in self._said and len(self._said) < _MOST_CAUSES:
            self._said.add(text)
            logger.log(level, "Federation: %s", text)
