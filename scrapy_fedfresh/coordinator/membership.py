"""Joins a federation as the settings say, with a coordinator's model."""

import logging
import threading
from functools import cache
from pathlib import Path
from time import time

import filelock
from scrapy.settings import BaseSettings

from scrapy_fedfresh.coordinator.coordinator import Coordinator
from scrapy_fedfresh.coordinator.stores import connect
from scrapy_fedfresh.errors import SettingError, StateError
from scrapy_fedfresh.federation import learner
from scrapy_fedfresh.federation.admission import Admission
from scrapy_fedfresh.federation.averaging import Update
from scrapy_fedfresh.federation.board import Board, RedisBoard
from scrapy_fedfresh.federation.events import Listener
from scrapy_fedfresh.federation.identity import Identity
from scrapy_fedfresh.federation.member import Member
from scrapy_fedfresh.federation.notices.circle import circle_key
from scrapy_fedfresh.federation.pacing import Revisits
from scrapy_fedfresh.model.columns import Floats
from scrapy_fedfresh.settings.config import Config
from scrapy_fedfresh.storage.files import PRIVATE_FILE
from scrapy_fedfresh.storage.schema import FEDERATION, Agreement, Round
from scrapy_fedfresh.text import decode

logger = logging.getLogger(__name__)

SHORT_SECRET = 16
MOST_ROUNDS = 100

# Stretching a secret is slow on purpose, so the threads for rounds and for notices share the work.
_STRETCHING, _by_secret = threading.Lock(), cache(Admission.by_secret)


def key_path(config: Config) -> Path:
    return config.directory / "node.key"


class ModelLearner:
    """The coordinator's model as a member's ``Learner``, for use from the member's thread."""

    def __init__(self, coordinator: Coordinator, federation: str) -> None:
        self._coordinator = coordinator
        self._federation = federation
        agreed = FEDERATION.read(coordinator)
        ours = agreed if agreed and agreed.name == federation else None
        self.record = ours.record if ours else None
        self.rounds = ours.rounds if ours else []

    def revisits(self) -> Revisits:
        with self._coordinator.lock:
            return learner.revisits(self._coordinator.model)

    def update(self, agreed: Floats) -> Update:
        with self._coordinator.lock:
            fork = self._coordinator.model.fork(agreed)
        return learner.update(fork)

    def spend(self) -> None:
        coordinator = self._coordinator
        with coordinator.lock:
            learner.spend(coordinator.model)
            coordinator.commit_documents({}, with_model=True)

    def agree(self, weights: Floats, number: int, digest: str, record: bytes) -> None:
        coordinator = self._coordinator
        with coordinator.lock:
            used = coordinator.model.consider(weights)
            self.record = record
            self.rounds = [*self.rounds, Round(time(), number, digest, used)][-MOST_ROUNDS:]
            agreed = Agreement(self._federation, number, digest, used, record, self.rounds)
            coordinator.commit_documents(
                {FEDERATION.name: FEDERATION.encode(agreed)}, with_model=True
            )
        verdict = (
            "It is in use" if used else "It fits this node's observations worse, and is not used"
        )
        logger.info(
            "Federation: agreed on the model of round %d (%s). %s.", number, digest, verdict
        )


class Membership:
    """Building it checks the settings and the key. ``join`` does the slow part."""

    def __init__(self, config: Config, settings: BaseSettings) -> None:
        assert config.federation is not None
        self._federation = federation = config.federation
        self._roster = (
            _read_roster(federation.name, federation.roster) if federation.roster else None
        )
        self._identity = Identity.load_or_create(key_path(config))
        self._key_lock = filelock.FileLock(
            f"{key_path(config)}.lock", mode=PRIVATE_FILE, thread_local=False
        )
        self._client = connect(settings)
        if federation.secret and len(federation.secret) < SHORT_SECRET:
            logger.warning(
                "FEDFRESH_FEDERATION_SECRET is short enough for a reader of Redis to guess. "
                "Use %d or more random characters.",
                SHORT_SECRET,
            )

    def join(
        self,
        state: str,
        coordinator: Coordinator,
        *,
        eager: bool = False,
        listener: Listener | None = None,
    ) -> Member:
        federation = self._federation
        own = ModelLearner(coordinator, federation.name)
        if self._roster:
            identity = self._identity
            try:
                self._key_lock.acquire(blocking=False)
            except filelock.Timeout:
                raise StateError(
                    "Another process is in the federation with this node's key. "
                    "Give each its own FEDFRESH_DIR and line in the roster."
                ) from None
        else:
            identity = self._identity.derive(state)
        return Member(
            identity,
            self.admission(),
            RedisBoard(self._client),
            own,
            interval_s=federation.round_interval_s,
            min_nodes=federation.min_nodes,
            record=own.record,
            eager=eager,
            listener=listener,
        )

    def admission(self) -> Admission:
        if self._roster:
            return self._roster
        with _STRETCHING:
            return _by_secret(self._federation.name, self._federation.secret or "")

    def circle(self) -> tuple[Board, bytes]:
        """Return the board and the key for notices, which need no seat in the rounds."""
        board = RedisBoard(self._client)
        return board, circle_key(self.admission(), self._identity, board)

    def close(self) -> None:
        self._key_lock.release()
        self._client.close()


def _read_roster(federation: str, path: Path) -> Admission:
    try:
        return Admission.by_roster(federation, decode(path.read_bytes()))
    except (OSError, ValueError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise SettingError(
            f"FEDFRESH_ROSTER = {str(path)!r} cannot be read: {cause}. "
            "It holds one line from `scrapy fedfresh keygen` for each node."
        ) from None
