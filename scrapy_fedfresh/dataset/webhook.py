"""POSTs the dataset's events in order, signed as Standard Webhooks specifies."""

import heapq
import hmac
import json
import logging
import os
from base64 import b64encode
from collections.abc import Generator, Iterable, Iterator
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from hashlib import sha256
from http.client import HTTPException
from time import time
from urllib import request
from urllib.error import URLError
from urllib.parse import unquote_to_bytes, urlsplit

from msgspec.structs import replace
from w3lib.url import safe_url_string

from scrapy_fedfresh.dataset.events import as_json
from scrapy_fedfresh.dataset.follower import TargetError
from scrapy_fedfresh.errors import SettingError
from scrapy_fedfresh.storage.items import WEBHOOK, Delivery, Entry, Event, Head, ItemReader, encode

logger = logging.getLogger(__name__)

MOST_EVENTS = 200
MOST_BYTES = 90_000  # many servers refuse 100 kB
TIMEOUT_S = 15.0
# A fill reads the whole dataset once for this many items. More take more memory.
ITEMS_PER_SCAN = 100_000


class Webhook:
    """See ``follower.Target``. A batch's end is stored before it leaves, so a retry is the same."""

    document = WEBHOOK

    def __init__(self, url: str, key: bytes | None) -> None:
        self._began = 0
        parts = urlsplit(url)
        login, _, host = parts.netloc.rpartition("@")
        try:
            self._url = safe_url_string(parts._replace(netloc=host, fragment="").geturl())
        except ValueError:
            raise SettingError("FEDFRESH_WEBHOOK is not a valid URL. Correct it.") from None
        self.address = sha256(self._url.encode()).hexdigest()[:16]
        self._key = key
        self._headers = {"Content-Type": "application/json", "User-Agent": "scrapy-fedfresh"}
        if login:
            pair = unquote_to_bytes(login if ":" in login else f"{login}:")
            self._headers["Authorization"] = f"Basic {b64encode(pair).decode()}"
        # It lacks the handlers that follow redirects and that raise for a status.
        self._opener = request.OpenerDirector()
        for handler in (request.ProxyHandler, request.HTTPHandler, request.HTTPSHandler):
            self._opener.add_handler(handler())

    def begin(self, state: str, cursor: int) -> None:
        self._began = cursor

    def deliver(self, reader: ItemReader, delivery: Delivery) -> Generator[Delivery]:
        head = reader.head()
        assert head is not None
        if not (delivery.salt and _is_in_log(max(delivery.cursor, delivery.fill_to), head)):
            if delivery.salt:
                logger.warning("The webhook has missed events, so it is sent every item again.")
            is_new = not delivery.salt and _is_in_log(self._began, head)
            fill_to = self._began if is_new else head.last
            yield (delivery := Delivery(self.address, fill_to=fill_to, salt=os.urandom(8)))
        while delivery.cursor < delivery.fill_to:
            delivery = yield from self._fill_further(reader, delivery)
        yield from self._send(_unbroken(reader, delivery.cursor, head.last), delivery)

    def close(self) -> None:
        """No connection is kept."""

    def _fill_further(
        self, reader: ItemReader, delivery: Delivery
    ) -> Generator[Delivery, None, Delivery]:
        """Items go in the order of their cursors, so the last one sent says where to go on."""
        places: set[tuple[int, int]] = set()
        for entries in reader.as_of(delivery.fill_to):
            places.update(
                (entry.cursor, number)
                for number, entry in entries.items()
                if entry.value and delivery.cursor < entry.cursor <= delivery.fill_to
            )
            if len(places) > 2 * ITEMS_PER_SCAN:
                places = set(heapq.nsmallest(ITEMS_PER_SCAN, places))
            yield (delivery := replace(delivery, filled=delivery.filled + len(entries)))
        ids = [number for _, number in heapq.nsmallest(ITEMS_PER_SCAN, places)]
        delivery = yield from self._send(_adds(reader, ids, delivery.fill_to), delivery)
        if len(ids) < ITEMS_PER_SCAN:
            yield (delivery := replace(delivery, cursor=delivery.fill_to, filled=0))
        return delivery

    def _send(
        self, events: Iterable[Event], delivery: Delivery
    ) -> Generator[Delivery, None, Delivery]:
        for batch in _batches(events, delivery.sending):
            yield (delivery := replace(delivery, sending=batch[-1][0].cursor))
            contents = encode([(event.cursor, event.key, event.after) for event, _ in batch])
            body = b'{"events":[%b]}' % b",".join(text for _, text in batch)
            self._post(f"msg_{sha256(delivery.salt + contents).hexdigest()[:32]}", body)
            yield (delivery := replace(delivery, cursor=delivery.sending, sending=0))
        return delivery

    def _post(self, identifier: str, body: bytes) -> None:
        timestamp = str(int(time()))
        headers = self._headers | {"webhook-id": identifier, "webhook-timestamp": timestamp}
        if self._key:
            digest = hmac.digest(self._key, f"{identifier}.{timestamp}.".encode() + body, "sha256")
            headers["webhook-signature"] = f"v1,{b64encode(digest).decode()}"
        try:
            post = request.Request(self._url, body, headers)  # noqa: S310
            with self._opener.open(post, timeout=TIMEOUT_S) as response:
                status, retry_after = response.status, response.headers.get("Retry-After", "")
        except (OSError, HTTPException, ValueError) as error:
            cause = error.reason if isinstance(error, URLError) else error
            # The text of other errors may quote the URL.
            reason = cause if isinstance(cause, OSError) else type(cause).__name__
            raise TargetError(f"It did not answer ({reason}).") from None
        if 300 <= status < 400:
            raise TargetError(f"It redirects ({status}). Set FEDFRESH_WEBHOOK to the final URL.")
        if not 200 <= status < 300:
            raise TargetError(f"It answered with status {status}.", _seconds(retry_after))


def _is_in_log(cursor: int, head: Head) -> bool:
    return head.first - 1 <= cursor <= head.last


def _unbroken(reader: ItemReader, after: int, last: int) -> Iterator[Event]:
    events = reader.events(after, last)
    for cursor in range(after + 1, last + 1):
        if (event := next(events, None)) is None or event.cursor != cursor:
            raise TargetError(f"Event {cursor} left the log before it was sent.")
        yield event


def _adds(reader: ItemReader, ids: list[int], cursor: int) -> Iterator[Event]:
    """Yield an ``add`` for each entry, in place of the event that gave it its value at a cursor."""
    for start in range(0, len(ids), MOST_EVENTS):
        entries = reader.entries(ids[start : start + MOST_EVENTS])
        later = {entry.key for entry in entries.values() if entry.cursor > cursor}
        for entry in sorted(reader.rewind(entries, cursor).values(), key=lambda x: x.cursor):
            source: Entry | Event = entry
            if entry.key in later:  # it has the time and the URL of a later event
                source = next(reader.events(entry.cursor - 1, entry.cursor), None) or entry
            yield Event(
                entry.cursor, source.at, "add", entry.key, source.url, None, entry.value, [], 0
            )


def _batches(events: Iterable[Event], first_end: int) -> Iterator[list[tuple[Event, bytes]]]:
    """Group events with their JSON. One that is too large goes alone."""
    batch: list[tuple[Event, bytes]] = []
    size = 0
    for event in events:
        text = json.dumps(as_json(event), separators=(",", ":")).encode()
        is_full = len(batch) == MOST_EVENTS or size + len(text) > MOST_BYTES
        if batch and (is_full or batch[-1][0].cursor == first_end):
            yield batch
            batch, size = [], 0
        batch.append((event, text))
        size += len(text) + 1
    if batch:
        yield batch


def _seconds(retry_after: str) -> float:
    with suppress(ValueError, OverflowError):
        if date := parsedate_tz(retry_after):
            return max(0.0, mktime_tz(date) - time())
        return max(0.0, float(retry_after))
    return 0.0
