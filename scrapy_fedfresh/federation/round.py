"""One node's part in one attempt at a round: a state machine with no I/O and no clock."""

from bisect import bisect_right
from collections.abc import Callable, Set
from dataclasses import replace

from scrapy_fedfresh.federation.checkpoint import Checkpoint
from scrapy_fedfresh.federation.ciphers import KeyPair, digest_of, unseal
from scrapy_fedfresh.federation.faults import RoundError
from scrapy_fedfresh.federation.group import Table, add_up, contribute, topic_of
from scrapy_fedfresh.federation.leader import LOBBY_STAGES, SUM_STAGES, Leader
from scrapy_fedfresh.federation.mailbox import EVERYONE, Mailbox, Stage, inbox_of
from scrapy_fedfresh.federation.messages import (
    Call,
    Certificate,
    Endorsement,
    GroupSum,
    Join,
    Plan,
    Proposal,
    Quit,
    Seating,
    StepKey,
)
from scrapy_fedfresh.federation.parameters import Introduced, Parameters
from scrapy_fedfresh.federation.quantisation import pack, unpack_step
from scrapy_fedfresh.model.columns import Floats


class Round:
    """Fill ``mail``, call ``advance``, and post what it leaves in ``mail.outbox``.

    A node plays up to three roles side by side: member, captain of its group, and leader.
    """

    def __init__(
        self,
        charter: Parameters,
        call: Introduced[Call],
        base: Checkpoint,
        warn: Callable[[str], None],
        stage_s: float,
        now: float,
    ) -> None:
        self.call = call
        self.mail = Mailbox(
            charter, digest_of(charter.digest, call.frame, base.digest), stage_s, now
        )
        self.leader: Leader | None = None
        self.seating: Seating | None = None
        self.result: Checkpoint | None = None
        self._base = base
        self._warn = warn
        self._channel = KeyPair()
        self._roles: list[Stage[None]] = []

    def lead(self, channel: KeyPair, expected: Set[bytes], settle_s: float) -> None:
        self.leader = Leader(self.mail, channel, self._base, self._warn)
        self._roles.append(self.leader.lead(expected, settle_s))

    def join(self, values: Floats | None, spend: Callable[[], None]) -> None:
        """Answer the call with a contribution, or with none to follow and sign the result."""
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

    def _take_part(self, values: Floats | None, spend: Callable[[], None]) -> Stage[None]:
        mail, leader, mask_key = self.mail, self.call.public, KeyPair()
        join = Join(self._channel.public, b"" if values is None else mask_key.public)
        mail.post(inbox_of(leader), mail.charter.introduce(join, mail.context))
        self.seating = yield from mail.expect(Seating, leader, stages=LOBBY_STAGES + 1)
        stages = SUM_STAGES + 1
        if values is not None:
            table = yield from self._sit_down(self.seating)
            if table.seat == 0:
                self._roles.append(self._excusable(self._captain(table)))
            yield from self._excusable(contribute(table, mask_key, values, spend))
            if len(self.seating.first_names) == 1:  # There is no slower group to wait for.
                stages = 3
        proposed = yield from self._endorse(stages)
        certificate = yield from mail.expect(Certificate, leader)
        certified = replace(proposed, endorsements=certificate.endorsements)
        certified.verify(mail.charter)
        self.result = certified

    def _sit_down(self, seating: Seating) -> Stage[Table]:
        index = bisect_right(seating.first_names, self.mail.charter.identity.name) - 1
        topic = topic_of(max(index, 0))
        self.mail.follow(topic)
        plan = yield from self.mail.expect(Plan, self.call.public)
        return Table.from_plan(self.mail, topic, plan, self._channel)

    def _captain(self, table: Table) -> Stage[None]:
        total = yield from add_up(table)
        key = self.call.message.channel_key
        sealed = self._channel.seal(key, pack(total), b"sum", self.mail.context)
        self.mail.send(inbox_of(self.call.public), GroupSum(sealed))

    def _excusable(self, role: Stage[None]) -> Stage[None]:
        """Let a leader outlive its own group, for the sake of the others."""
        try:
            yield from role
        except RoundError as error:
            if not (self.leader and self.seating and len(self.seating.first_names) > 1):
                raise
            self._warn(f"This node's group aborted: {error}")

    def _endorse(self, stages: int) -> Stage[Checkpoint]:
        mail, leader = self.mail, self.call.public
        proposal = yield from mail.expect(Proposal, leader, stages=stages)
        sealed = (yield from mail.expect(StepKey, leader, stages=1)).sealed
        key = self._channel.unseal(self.call.message.channel_key, sealed, b"step key", mail.context)
        step = unpack_step(unseal(key, proposal.sealed, mail.context))
        proposed = self._base.after(step, proposal.cohort)
        signature = mail.charter.identity.sign(proposed.statement(mail.charter))
        mail.send(inbox_of(leader), Endorsement(signature))
        return proposed
