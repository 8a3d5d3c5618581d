"""An agreed model, and the signatures that make it one."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from scrapy_fedfresh.federation.admission import CARD_BYTES
from scrapy_fedfresh.federation.crypto import digest_of, threshold
from scrapy_fedfresh.federation.identity import is_signed
from scrapy_fedfresh.federation.messages import Blobs, PeerError, Record, decode, encode
from scrapy_fedfresh.federation.parameters import Parameters
from scrapy_fedfresh.model.columns import Floats
from scrapy_fedfresh.model.network import SIZE, initial_weights

# A larger federation signs with one full group's threshold, which keeps certificates small.
FULL_GROUP = 12


def quorum(cohort: int, min_nodes: int) -> int:
    return max(threshold(min(cohort, FULL_GROUP)), min_nodes)


@dataclass(frozen=True)
class Checkpoint:
    number: int
    cohort: int
    packed: bytes
    endorsements: Blobs = ()

    @classmethod
    def initial(cls) -> "Checkpoint":
        return cls(0, 0, initial_weights().astype("<f4").tobytes())

    @classmethod
    def from_record(cls, parameters: Parameters, data: bytes) -> "Checkpoint":
        record = decode(Record, data)
        if record.parameters != parameters.checkpoint_digest:
            raise PeerError("it was agreed under another release or secret")
        checkpoint = cls(record.number, record.cohort, record.weights, record.endorsements)
        if len(record.weights) != 4 * SIZE or not np.isfinite(checkpoint.weights).all():
            raise PeerError("its weights are malformed")
        return checkpoint

    @property
    def weights(self) -> Floats:
        return np.frombuffer(self.packed, "<f4").astype(np.float32)

    @cached_property
    def digest(self) -> bytes:
        return digest_of(self.packed)

    @property
    def head(self) -> bytes:
        """A short label that sorts the newer checkpoint last, and settles forks by digest."""
        return self.number.to_bytes(4) + self.digest[:8]

    def record(self, parameters: Parameters) -> bytes:
        digest = parameters.checkpoint_digest
        return encode(Record(digest, self.number, self.cohort, self.packed, self.endorsements))

    def after(self, step: Floats, cohort: int) -> "Checkpoint":
        return Checkpoint(self.number + 1, cohort, (self.weights + step).astype("<f4").tobytes())

    def statement(self, parameters: Parameters) -> bytes:
        counts = self.number.to_bytes(4) + self.cohort.to_bytes(4)
        return digest_of(b"checkpoint", parameters.checkpoint_digest, counts, self.digest)

    def verify(self, parameters: Parameters) -> None:
        statement, signers = self.statement(parameters), set()
        for endorsement in self.endorsements:
            public = parameters.admission.check(endorsement[:CARD_BYTES])
            if public in signers or not is_signed(public, endorsement[CARD_BYTES:], statement):
                raise PeerError("the checkpoint has a bad signature")
            signers.add(public)
        needed = quorum(self.cohort, parameters.min_nodes)
        if len(signers) < needed:
            raise PeerError(f"the checkpoint has {len(signers)} signatures, and needs {needed}")
