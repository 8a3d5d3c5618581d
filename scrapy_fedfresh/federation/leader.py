"""The stages of the member who called a round: seat, add the groups' sums, propose, certify."""

from collections.abc import Callable, Set
from itertools import pairwise
from math import ceil

import numpy as np

from scrapy_fedfresh.federation.averaging import average
from scrapy_fedfresh.federation.checkpoint import FULL_GROUP, Checkpoint, quorum
from scrapy_fedfresh.federation.ciphers import KeyPair, new_key, seal
from scrapy_fedfresh.federation.faults import PeerError, RoundError
from scrapy_fedfresh.federation.group import topic_of
from scrapy_fedfresh.federation.identity import is_signed
from scrapy_fedfresh.federation.mailbox import EVERYONE, Mailbox, Stage, inbox_of
from scrapy_fedfresh.federation.messages import (
    Certificate,
    Endorsement,
    GroupSum,
    Join,
    Plan,
    Proposal,
    Seating,
    StepKey,
)
from scrapy_fedfresh.federation.parameters import Introduced
from scrapy_fedfresh.federation.quantisation import (
    LENGTH,
    dequantise,
    pack_step,
    unpack,
    unpack_step,
)
from scrapy_fedfresh.model.columns import Floats

Joins = list[Introduced[Join]]

# The longest that the leader waits, in stages, for joins and then for sums.
LOBBY_STAGES = 2
SUM_STAGES = 5
_SMALL_GROUP = 8


def group_sizes(members: int, min_nodes: int) -> list[int]:
    """Split evenly into groups of 8 to 12 where the count allows, and never below min_nodes."""
    count = min(max(members // _SMALL_GROUP, ceil(members / FULL_GROUP)), members // min_nodes)
    return [(members + index) // count for index in range(count)]


class Leader:
    def __init__(
        self,
        mail: Mailbox,
        channel: KeyPair,
        base: Checkpoint,
        warn: Callable[[str], None],
    ) -> None:
        self._mail = mail
        self._channel = channel
        self._base = base
        self._warn = warn
        # Those who let the whole wait for joins pass.
        self.absent: set[bytes] = set()

    def lead(self, expected: Set[bytes], settle_s: float) -> Stage[None]:
        """After ``settle_s``, go on without the rest of ``expected`` if enough can contribute."""
        joins = yield from self._gather_joins(expected, settle_s)
        groups = self._seat(joins)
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
                    admitted.append(mail.charter.meet(Join, mail.frames(Join)[name], mail.context))
                except PeerError as error:
                    self._warn(f"Ignoring a request to join: {error}")
            joins = [join for join in admitted if mail.why_quit(join.public) is None]
            enough = sum(bool(join.message.mask_key) for join in joins) >= mail.charter.min_nodes
            if expected <= answered or (enough and mail.now >= opened + settle_s):
                return joins
            if mail.now >= opened + LOBBY_STAGES * mail.stage_s:
                self.absent = set(expected) - answered
                return joins
            yield

    def _seat(self, joins: Joins) -> list[Joins]:
        mail, needed = self._mail, self._mail.charter.min_nodes
        if len(joins) < needed:
            raise RoundError(f"only {len(joins)} members answered, and {needed} are needed")
        # Idle members get no seat: their zeros would pass for company, and hide nobody.
        seated = sorted((join for join in joins if join.message.mask_key), key=lambda j: j.name)
        if len(seated) < needed:
            raise RoundError(
                f"only {len(seated)} of {len(joins)} members have anything to contribute, "
                f"and {needed} are needed to hide each other's updates"
            )
        edges = np.cumsum([0, *group_sizes(len(seated), needed)])
        groups = [seated[start:end] for start, end in pairwise(edges)]
        first_names = tuple(group[0].name for group in groups)
        for index, group in enumerate(groups):
            # The leader captains its own group, which leaves one node fewer to depend on.
            group.sort(key=lambda join: join.public != mail.charter.identity.public)
            mail.send(topic_of(index), Plan(tuple(join.frame for join in group)))
        mail.send(EVERYONE, Seating(len(joins), first_names))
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
            self._warn(f"Going on without one group: {failure}")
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
        mail, charter = self._mail, self._mail.charter
        needed, statement = quorum(proposed.cohort, charter.min_nodes), proposed.statement(charter)
        senders = {index: join.public for index, join in enumerate(joins)}
        answers = yield from mail.gather(Endorsement, senders, enough=needed)
        endorsements = tuple(
            charter.admission.card(senders[index]) + answer.signature
            for index, answer in answers.items()
            if is_signed(senders[index], answer.signature, statement)
        )
        if len(endorsements) < needed:
            raise RoundError(
                f"only {len(endorsements)} members signed the checkpoint, and {needed} are needed"
            )
        mail.send(EVERYONE, Certificate(endorsements))
