"""When a worker relays its log entries, reads its mail, and deletes what all have read."""

from collections.abc import Callable
from time import monotonic

from scrapy_fedfresh.cluster.shards.mail import Mail
from scrapy_fedfresh.cluster.shards.news import NewsReader
from scrapy_fedfresh.cluster.shards.receiver import Receiver
from scrapy_fedfresh.cluster.shards.relay import Relay
from scrapy_fedfresh.coordinator.transaction import Transaction
from scrapy_fedfresh.storage.redis.store import POLL_S

TRIM_INTERVAL_S = 15.0
MOST_ATTEMPTS = 20


class Rounds:
    def __init__(
        self,
        transaction: Transaction,
        mail: Mail,
        receiver: Receiver,
        relay: Relay,
        news: NewsReader,
        listen: Callable[[float], None],
    ) -> None:
        self._transaction, self._listen = transaction, listen
        self._mail, self._receiver, self._relay = mail, receiver, relay
        self._news = news
        self._mail_due = self._trim_due = 0.0  # on the monotonic clock
        self._rewrites = 0  # those of the news, when the mail was last read

    @property
    def has_more(self) -> bool:
        return self._mail.has_unread or self._relay.has_more

    def make(self, now: float, *, is_idle: bool) -> bool:
        """Say whether the mail had hints."""
        has_hints = False
        if monotonic() >= self._mail_due or is_idle:
            self._mail_due = monotonic() + POLL_S
            self._relay.run(now)
            has_hints = self._read_mail(now)
        # The pages that waited for a guest's visit must have its links before they are fetched.
        for _ in range(MOST_ATTEMPTS):
            if self._rewrites == self._news.rewrites:
                break
            has_hints |= self._read_mail(now)
        return has_hints

    def trim(self, now: float) -> None:
        if monotonic() >= self._trim_due:
            self._trim_due = monotonic() + TRIM_INTERVAL_S
            self._mail.trim(self._relay.done, now)

    def relay_all(self, now: float) -> None:
        for _ in range(MOST_ATTEMPTS * self._transaction.store.shards):
            self._listen(now)
            if self._relay.has_more:
                self._relay.run(now)

    def _read_mail(self, now: float) -> bool:
        self._rewrites = self._news.rewrites
        delivery, transaction = self._mail.collect(), self._transaction
        if delivery.links or delivery.readings:
            self._receiver.receive(delivery, now)
            transaction.retries.note_detached(transaction.detached)
            transaction.commit(None)
            self._listen(now)
        return any(reading.listing or reading.cards for reading in delivery.readings)
