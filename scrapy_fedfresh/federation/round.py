"""One node's part in one attempt at a round: a state machine with no I/O and no clock."""

from bisect import bisect_right
from collections.abc import Callable, Set
from dataclasses import replace
from itertools import pairwise
from math import ceil

import numpy as np

from scrapy_fedfresh.federation.aggregation import GroupSession, add_up, contribute, topic_of
from scrapy_fedfresh.federation.averaging import (
    LENGTH,
    average,
    dequantise,
    pack,
    pack_step,
    unpack,
    unpack_step,
)
from scrapy_fedfresh.federation.checkpoint import FULL_GROUP, Checkpoint, quorum
from scrapy_fedfresh.federation.crypto import KeyPair, digest_of, new_key, seal, unseal
from scrapy_fedfresh.federation.events import Listener, Problem
from scrapy_fedfresh.federation.identity import is_signed
from scrapy_fedfresh.federation.mailbox import EVERYONE, Mailbox, Stage, inbox_of
from scrapy_fedfresh.federation.messages import (
    Call,
    Certificate,
    Endorsement,
    GroupSum,
    Join,
    PeerError,
    Plan,
    Proposal,
    Quit,
    RoundError,
    Seating,
    StepKey,
)
from scrapy_fedfresh.federation.parameters import Introduced, Parameters
from scrapy_fedfresh.model.columns import Floats

Joins = list[Introduced[Join]]

# The longest that the leader waits, in stages, for joins and then for sums.
JOIN_STAGES = 2
SUM_STAGES = 5
_SMALL_GROUP = 8


def group_sizes(members: int, min_nodes: int) -> list[int]:
    """Split evenly into groups of 8 to 12 where the count allows, and never below min_nodes."""
    count = min(max(members // _SMALL_GROUP, ceil(members / FULL_GROUP)), members // min_nodes)
    return [(members + index) // count for index in range(count)]


class Round:
    """Fill ``mail``, call ``advance``, and post what it leaves in ``mail.outbox``.

    A node plays up to three roles side by side: member, captain of its group, and leader.
    """

    def __init__(
        self,
        parameters: Parameters,
        call: Introduced[Call],
        base: Checkpoint,
        emit: Listener,
        stage_s: float,
        now: float,
    ) -> None:
        self.call = call
        context = digest_of(parameters.digest, call.frame, base.digest)
        self.mail = Mailbox(parameters, context, stage_s, now)
        self.leader: Leader | None = None
        self.seating: Seating | None = None
        self.result: Checkpoint | None = None
        self._base = base
        self._emit = emit
        self._channel = KeyPair()
        self._roles: list[Stage[None]] = []

    def lead(self, channel: KeyPair, expected: Set[bytes], idle: int, settle_s: float) -> None:
        self.leader = Leader(self.mail, channel, self._base, self._emit)
        self._roles.append(self.leader.lead(expected, idle, settle_s))

    def join(self, values: Floats, spend: Callable[[], None]) -> None:
        self._roles.append(self._take_part(values, spend))

    def advance(self, now: float) -> None:
        """Go as far as the mail allows. ``RoundError`` means that the round is over here."""
        self.mail.now = now
        received = None
        while received != self.mail.received:  # One role may have written to another.
            received = self.mail.received
            for role in self._roles:  # A role added meanwhile gets its turn in this pass.
                next(role, None)

    def quit(self, reason: str) -> None:
        self.mail.send(EVERYONE, Quit(reason))

    def _take_part(self, values: Floats, spend: Callable[[], None]) -> Stage[None]:
        mail, leader, mask_key = self.mail, self.call.public, KeyPair()
        join = Join(self._channel.public, mask_key.public)
        mail.post(inbox_of(leader), mail.parameters.introduce(join, mail.context))
        self.seating = yield from mail.expect(Seating, leader, stages=JOIN_STAGES + 1)
        session = yield from self._find_group(self.seating)
        if session.seat == 0:
            self._roles.append(self._survivable(self._captain(session)))
        yield from self._survivable(contribute(session, mask_key, values, spend))
        # With one group, there is no slower one to wait for.
        stages = 3 if len(self.seating.first_names) == 1 else SUM_STAGES + 1
        proposed = yield from self._endorse(stages)
        certificate = yield from mail.expect(Certificate, leader)
        certified = replace(proposed, endorsements=certificate.endorsements)
        certified.verify(mail.parameters)
        self.result = certified

    def _find_group(self, seating: Seating) -> Stage[GroupSession]:
        index = bisect_right(seating.first_names, self.mail.parameters.identity.name) - 1
        topic = topic_of(max(index, 0))
        self.mail.follow(topic)
        plan = yield from self.mail.expect(Plan, self.call.public)
        return GroupSession.from_plan(self.mail, topic, plan, self._channel)

    def _captain(self, session: GroupSession) -> Stage[None]:
        total = yield from add_up(session)
        key = self.call.message.channel_key
        sealed = self._channel.seal(key, pack(total), b"sum", self.mail.context)
        self.mail.send(inbox_of(self.call.public), GroupSum(sealed))

    def _survivable(self, role: Stage[None]) -> Stage[None]:
        """Let a leader outlive its own group, for the sake of the others."""
        try:
            yield from role
        except RoundError as error:
            if not (self.leader and self.seating and len(self.seating.first_names) > 1):
                raise
            self._emit(Problem(f"This node's group aborted: {error}"))

    def _endorse(self, stages: int) -> Stage[Checkpoint]:
        mail, leader = self.mail, self.call.public
        proposal = yield from mail.expect(Proposal, leader, stages=stages)
        sealed = (yield from mail.expect(StepKey, leader, stages=1)).sealed
        key = self._channel.unseal(self.call.message.channel_key, sealed, b"step key", mail.context)
        step = unpack_step(unseal(key, proposal.sealed, mail.context))
        proposed = self._base.after(step, proposal.cohort)
        signature = mail.parameters.identity.sign(proposed.statement(mail.parameters))
        mail.send(inbox_of(leader), Endorsement(signature))
        return proposed


class Leader:
    """The member who called the round forms groups, adds their sums, proposes and certifies."""

    def __init__(self, mail: Mailbox, channel: KeyPair, base: Checkpoint, emit: Listener) -> None:
        self._mail = mail
        self._channel = channel
        self._base = base
        self._emit = emit
        # Those who let the whole wait for joins pass.
        self.absent: set[bytes] = set()

    def lead(self, expected: Set[bytes], idle: int, settle_s: float) -> Stage[None]:
        """After ``settle_s``, go on without the rest of ``expected`` if enough have joined."""
        joins = yield from self._gather_joins(expected, settle_s)
        groups = self._seat(joins, idle)
        total, cohort = yield from self._add_sums(groups)
        proposed = self._propose(joins, total, cohort)
        yield from self._certify(joins, proposed)

    def _gather_joins(self, expected: Set[bytes], settle_s: float) -> Stage[Joins]:
        mail, opened = self._mail, self._mail.now
        answered: set[bytes] = set()
        admitted = []
        while True:
            for name in mail.frames(Join).keys() - answered:
                answered.add(name)
                try:
                    frame = mail.frames(Join)[name]
                    admitted.append(mail.parameters.verify_introduction(Join, frame, mail.context))
                except PeerError as error:
                    self._emit(Problem(f"Ignoring a request to join: {error}"))
            joins = [join for join in admitted if mail.why_quit(join.public) is None]
            enough = len(joins) >= mail.parameters.min_nodes
            if expected <= answered or (enough and mail.now >= opened + settle_s):
                return joins
            if mail.now >= opened + JOIN_STAGES * mail.stage_s:
                self.absent = set(expected) - answered
                return joins
            yield

    def _seat(self, joins: Joins, idle: int) -> list[Joins]:
        mail, needed = self._mail, self._mail.parameters.min_nodes
        if len(joins) < needed:
            raise RoundError(f"only {len(joins)} members answered, and {needed} are needed")
        seated = sorted(joins, key=lambda join: join.name)
        edges = np.cumsum([0, *group_sizes(len(seated), needed)])
        groups = [seated[start:end] for start, end in pairwise(edges)]
        first_names = tuple(group[0].name for group in groups)
        for index, group in enumerate(groups):
            # The leader captains its own group, which leaves one node fewer to depend on.
            group.sort(key=lambda join: join.public != mail.parameters.identity.public)
            mail.send(topic_of(index), Plan(tuple(join.frame for join in group)))
        mail.send(EVERYONE, Seating(len(joins) + idle, first_names))
        return groups

    def _add_sums(self, groups: list[Joins]) -> Stage[tuple[Floats, int]]:
        mail = self._mail
        captains = {index: group[0].public for index, group in enumerate(groups)}
        sums = yield from mail.gather(GroupSum, captains, stages=SUM_STAGES)
        total, cohort, failures = np.zeros(LENGTH), 0, []
        for index, group in enumerate(groups):
            try:
                total += self._open_sum(group, sums.get(index))
                cohort += len(group)
            except RoundError as error:
                failures.append(str(error))
        if not cohort:
            raise RoundError(failures[0])
        for failure in failures:
            self._emit(Problem(f"Going on without one group: {failure}"))
        return total, cohort

    def _open_sum(self, group: Joins, message: GroupSum | None) -> Floats:
        captain, mail = group[0], self._mail
        if message is None:
            silence = f"no sum came from captain {captain.name.hex()} in time"
            raise RoundError(mail.why_quit(captain.public) or silence)
        key = captain.message.channel_key
        packed = self._channel.unseal(key, message.sealed, b"sum", mail.context)
        total = dequantise(unpack(packed), len(group))
        if not 0 <= total[-1] <= len(group) + 0.5:
            raise PeerError("a group's sum has a weight that its members cannot have")
        return total

    def _propose(self, joins: Joins, total: Floats, cohort: int) -> Checkpoint:
        mail, weights, key = self._mail, self._base.weights, new_key()
        step = pack_step(average(weights, total).astype(float) - weights)
        for join in joins:
            sealed = self._channel.seal(join.message.channel_key, key, b"step key", mail.context)
            mail.send(inbox_of(join.public), StepKey(sealed))
        mail.send(EVERYONE, Proposal(cohort, seal(key, step, mail.context)))
        return self._base.after(unpack_step(step), cohort)

    def _certify(self, joins: Joins, proposed: Checkpoint) -> Stage[None]:
        mail, parameters = self._mail, self._mail.parameters
        needed = quorum(proposed.cohort, parameters.min_nodes)
        statement = proposed.statement(parameters)
        senders = {index: join.public for index, join in enumerate(joins)}
        answers = yield from mail.gather(Endorsement, senders, enough=needed)
        endorsements = tuple(
            parameters.admission.card(senders[index]) + answer.signature
            for index, answer in answers.items()
            if is_signed(senders[index], answer.signature, statement)
        )
        if len(endorsements) < needed:
            raise RoundError(
                f"only {len(endorsements)} members signed the checkpoint, and {needed} are needed"
            )
        mail.send(EVERYONE, Certificate(endorsements))
