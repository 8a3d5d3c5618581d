"""The model as it is kept in a store, and as a federation's member sees it."""

import logging
import threading
from time import time
from typing import Any

import numpy as np

from scrapy_fedfresh.errors import StateError
from scrapy_fedfresh.federation.averaging import Update
from scrapy_fedfresh.model.change_model import ChangeModel
from scrapy_fedfresh.model.columns import Floats
from scrapy_fedfresh.model.network.training import MEMORY
from scrapy_fedfresh.model.parts import Parts
from scrapy_fedfresh.storage.base import Batch, Store

logger = logging.getLogger(__name__)

# A node that has seen little since the last round still has its log to offer, with this weight.
REHEARSED_EXAMPLES = 16
MOST_ROUNDS = 100


class StoredModel:
    """A ``federation.averaging.Learner``. Whoever uses the model or the store holds ``lock``."""

    def __init__(self, store: Store, *, reinforce: bool, federation: str | None = None) -> None:
        self.lock = threading.RLock()
        self.model = ChangeModel(np.random.default_rng(), Parts(reinforcement=reinforce))
        self._store = store
        self._federation = federation
        try:
            if state := store.document("model"):
                self.model.restore(state)
            agreed = store.document("federation")
            ours = agreed and agreed["name"] == federation
            self.record: bytes | None = agreed["record"] if ours else None
            self.rounds: list[Any] = list(agreed.get("rounds", ())) if ours else []
        except (ValueError, TypeError, LookupError) as error:
            raise StateError(
                f"The stored model is corrupt ({error!r}). Restore a backup."
            ) from error
        observations = store.observations(MEMORY)
        self.model.trainer.remember(observations["example"][observations["taught"]], trained=True)

    def update(self, agreed: Floats) -> Update:
        with self.lock:
            model = self.model
            rehearsed = min(len(model.trainer.examples), REHEARSED_EXAMPLES)
            if rehearsed:
                model.trainer.rehearse()
                model.train(finish=True)
            _, examples, regret = model.update()
            return Update(model.weights - agreed, max(examples, rehearsed), regret)

    def spend(self) -> None:
        with self.lock:
            self.model.adopt(self.model.shared)
            self._save({})

    def agree(self, weights: Floats, number: int, digest: str, record: bytes) -> None:
        with self.lock:
            used = self.model.consider(weights)
            self.record = record
            agreed = {"name": self._federation, "round": number, "digest": digest, "used": used}
            self.rounds = [*self.rounds, [time(), number, digest, used]][-MOST_ROUNDS:]
            self._save({"federation": agreed | {"record": record, "rounds": self.rounds}})
        verdict = (
            "It is in use" if used else "It fits this node's observations worse, and is not used"
        )
        logger.info(
            "Federation: agreed on the model of round %d (%s). %s.", number, digest, verdict
        )

    def _save(self, documents: dict[str, Any]) -> None:
        self._store.commit(Batch(documents={"model": self.model.dump(), **documents}))
