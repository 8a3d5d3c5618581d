"""POSTs the dataset's events in order, signed as Standard Webhooks specifies.

An answer blames the batch, the webhook or nobody. A batch that is blamed is halved until the event
at fault stands alone, and that one is set aside. Otherwise the events are kept and sent again.
A server error blames nobody, unless it persists for an event while a later one is taken.
"""

import heapq
import hmac
import json
import logging
import os
from base64 import b64encode
from collections.abc import Generator, Iterable, Iterator
from contextlib import suppress
from hashlib import sha256
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection
from itertools import chain
from ssl import SSLEOFError
from time import time
from typing import Any
from urllib import request
from urllib.error import URLError
from urllib.parse import unquote_to_bytes, urlsplit

from msgspec.structs import replace
from w3lib.url import safe_url_string

from scrapy_fedfresh.dataset.events import as_json
from scrapy_fedfresh.dataset.follower import TargetError
from scrapy_fedfresh.dates import http_date
from scrapy_fedfresh.errors import SettingError
from scrapy_fedfresh.masking import masked
from scrapy_fedfresh.storage.items import WEBHOOK, Delivery, Entry, Event, Head, ItemReader, encode

logger = logging.getLogger(__name__)

MOST_EVENTS = 200
MOST_BYTES = 90_000  # many servers refuse 100 kB
TIMEOUT_S = 15.0
# A fill reads the whole dataset once for this many items. More take more memory.
ITEMS_PER_SCAN = 100_000
SET_ASIDE_EXAMPLES = 5
# After so many server errors in a row, events go one by one. Fewer would split batches for a blip.
ERRORS_TO_SUSPECT = 3

_BLAMES_BATCH = frozenset({400, 413, 422})
_MAY_PASS = frozenset({408, 409, 423, 425, 429})  # as may those from 500 on
_GONE = (
    "It answered with status 410 (Gone), so delivery has stopped. "
    "Set FEDFRESH_WEBHOOK to another URL, or remove the setting."
)

_Batch = list[tuple[Event, bytes]]  # each event with its JSON


class _GoneError(Exception):
    """The webhook wants no more events."""


class _ServerError(TargetError):
    """A receiver that does not say that it is away has failed, perhaps on one event."""

    def __init__(self, status: int) -> None:
        super().__init__(f"It answered with status {status}.")
        self.status = status


class Webhook:
    """See ``follower.Target``. A batch's end is stored before it leaves, so a retry is the same."""

    document = WEBHOOK
    most_polls = 1
    active_at = 0.0  # each of its steps is one request

    def __init__(self, url: str, key: bytes | None, proxy: str | None = None) -> None:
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
        self._opener.add_handler(_Handler())
        if proxy:  # never the environment's, which is there for scraping
            self._opener.add_handler(request.ProxyHandler({"http": proxy, "https": proxy}))

    def begin(self, state: str, cursor: int) -> None:
        self._began = cursor

    def deliver(self, reader: ItemReader, delivery: Delivery) -> Generator[Delivery]:
        if not delivery.gone:
            try:
                for delivery in self._catch_up(reader, delivery):  # noqa: B020
                    yield delivery
                return
            except _ServerError:
                yield replace(delivery, errors=delivery.errors + 1)
                raise
            except _GoneError:
                yield replace(delivery, gone=True)
        raise TargetError(_GONE, refused=True)

    def close(self) -> None:
        """No connection is kept."""

    def _catch_up(self, reader: ItemReader, delivery: Delivery) -> Generator[Delivery]:
        head = reader.head()
        assert head is not None
        if not (delivery.salt and _is_in_log(max(delivery.cursor, delivery.fill_to), head)):
            yield (delivery := self._start_fill(head, delivery))
        while delivery.cursor < delivery.fill_to:
            delivery = yield from self._fill_further(reader, delivery, head.last)
        yield from self._send(_unbroken(reader, delivery.cursor, head.last), delivery)

    def _start_fill(self, head: Head, earlier: Delivery) -> Delivery:
        fill_to = self._began if _is_in_log(self._began, head) else head.last
        removals_after = earlier.removals_after
        if earlier.salt:
            logger.warning("The webhook has missed events, so it is sent every item again.")
            fill_to, removals_after = head.last, earlier.knows_removals_to
        salt = os.urandom(8)
        return Delivery(self.address, fill_to=fill_to, salt=salt, removals_after=removals_after)

    def _fill_further(
        self, reader: ItemReader, delivery: Delivery, last: int
    ) -> Generator[Delivery, None, Delivery]:
        """Items go in the order of their cursors, so the last one sent says where to go on."""
        places: set[tuple[int, int]] = set()
        known_to = delivery.knows_removals_to
        for entries in reader.as_of(delivery.fill_to):
            places.update(
                (entry.cursor, number)
                for number, entry in entries.items()
                if (delivery.cursor if entry.value else known_to) < entry.cursor <= delivery.fill_to
            )
            if len(places) > 2 * ITEMS_PER_SCAN:
                places = set(heapq.nsmallest(ITEMS_PER_SCAN, places))
            yield (delivery := replace(delivery, filled=delivery.filled + len(entries)))
        ids = [number for _, number in heapq.nsmallest(ITEMS_PER_SCAN, places)]
        is_all = len(ids) < ITEMS_PER_SCAN
        later = _unbroken(reader, delivery.fill_to, last) if is_all else ()
        delivery = yield from self._send(_summed_up(reader, ids, delivery.fill_to), delivery, later)
        if is_all:
            cursor = max(delivery.cursor, delivery.fill_to)
            yield (delivery := replace(delivery, cursor=cursor, filled=0))
        return delivery

    def _send(
        self, events: Iterator[Event], delivery: Delivery, later: Iterable[Event] = ()
    ) -> Generator[Delivery, None, Delivery]:
        """The ``later`` events are sent only to get past one that fails."""
        if delivery.errors >= ERRORS_TO_SUSPECT:
            self._offer([], os.urandom(8))  # a receiver that fails on this too is away
            delivery = yield from self._send_singly(chain(events, later), delivery)
        for batch in _batches(events, delivery.sending):
            delivery = yield from self._send_batch(batch, delivery)
        return delivery

    def _send_singly(
        self, events: Iterator[Event], delivery: Delivery
    ) -> Generator[Delivery, None, Delivery]:
        """Get through the batch that fails. Each attempt looks further for an event that is taken.

        Only that shows the failing ones to be at fault: a receiver without its database may still
        take a batch of no events.
        """
        end, most = delivery.sending, min(delivery.errors, MOST_EVENTS)
        suspects: list[Event] = []
        for event in events:
            if status := self._failure(event, delivery.salt):
                suspects.append(event)
                if len(suspects) > most:
                    break
                continue
            delivery, is_overtaken = replace(delivery, sending=max(end, event.cursor)), False
            for suspect in suspects:  # the receiver may have come back just now
                forms = _forms(suspect)
                if all(status := self._failure(form, delivery.salt) for form in forms):
                    delivery = _set_aside(suspect, status, delivery)
                else:
                    is_overtaken = True
                yield (delivery := replace(delivery, cursor=suspect.cursor))
            if is_overtaken:  # it comes again in its place, under a new id, as it is the later word
                delivery = replace(delivery, sending=event.cursor, salt=os.urandom(8))
                return (yield from self._send_batch([(event, _text(event))], delivery))
            yield (delivery := replace(delivery, cursor=event.cursor))
            suspects = []
            if event.cursor >= end:
                break
        if suspects:
            raise _ServerError(status)
        yield (delivery := replace(delivery, sending=0, errors=0))
        return delivery

    def _failure(self, event: Event, salt: bytes) -> int:
        """Return the status with which one event fails, or 0 if it is taken."""
        try:
            return self._offer([(event, _text(event))], salt) or 0
        except _ServerError as error:
            return error.status

    def _send_batch(self, batch: _Batch, delivery: Delivery) -> Generator[Delivery, None, Delivery]:
        yield (delivery := replace(delivery, sending=batch[-1][0].cursor))
        objection = self._offer(batch, delivery.salt)
        if objection and len(batch) > 1:
            for half in (batch[: len(batch) // 2], batch[len(batch) // 2 :]):
                delivery = yield from self._send_batch(half, delivery)
            return delivery
        if objection and self._refuses_for_good(batch[0][0], objection, delivery.salt):
            delivery = _set_aside(batch[0][0], objection, delivery)
        yield (delivery := replace(delivery, cursor=delivery.sending, sending=0, errors=0))
        return delivery

    def _refuses_for_good(self, event: Event, objection: int, salt: bytes) -> bool:
        """Make sure that the event is at fault, and give it a last chance."""
        # A receiver with the wrong secret, say, answers 400 to everything.
        if self._offer([], os.urandom(8)) == objection:
            raise TargetError(
                f"It answered with status {objection}, even to a batch of no events. "
                "Check the receiver and FEDFRESH_WEBHOOK_SECRET.",
                refused=True,
            )
        return all(self._offer([(form, _text(form))], salt) for form in _forms(event))

    def _offer(self, batch: _Batch, salt: bytes) -> int | None:
        """Return None if the batch is taken, or the status that blames it. Raise for any other."""
        contents = encode([(event.cursor, event.key, event.after) for event, _ in batch])
        body = b'{"events":[%b]}' % b",".join(text for _, text in batch)
        status, retry_after = self._post(f"msg_{sha256(salt + contents).hexdigest()[:32]}", body)
        if 200 <= status < 300:
            return None
        if status in _BLAMES_BATCH:
            return status
        if status == HTTPStatus.GONE:
            raise _GoneError
        if 300 <= status < 400:
            cure = "Set FEDFRESH_WEBHOOK to the final URL."
            raise TargetError(f"It redirects ({status}). {cure}", refused=True)
        if status >= 500 and status != HTTPStatus.SERVICE_UNAVAILABLE and not retry_after:
            raise _ServerError(status)
        refused = 400 <= status < 500 and status not in _MAY_PASS
        problem = f"It answered with status {status}."
        raise TargetError(problem, _seconds(retry_after), refused=refused)

    def _post(self, identifier: str, body: bytes) -> tuple[int, str]:
        """Return the status and the ``Retry-After``."""
        timestamp = str(int(time()))
        headers = self._headers | {"webhook-id": identifier, "webhook-timestamp": timestamp}
        if self._key:
            digest = hmac.digest(self._key, f"{identifier}.{timestamp}.".encode() + body, "sha256")
            headers["webhook-signature"] = f"v1,{b64encode(digest).decode()}"
        try:
            post = request.Request(self._url, body, headers)  # noqa: S310
            with self._opener.open(post, timeout=TIMEOUT_S) as response:
                return response.status, response.headers.get("Retry-After", "")
        except (OSError, HTTPException, ValueError) as error:
            cause = error.reason if isinstance(error, URLError) else error
            # The text of other errors may quote the URL.
            reason = cause if isinstance(cause, OSError) else type(cause).__name__
            raise TargetError(f"It did not answer ({reason}).") from None


class _Connection(HTTPConnection):
    def send(self, data: Any) -> None:
        """A server may answer 413 and hang up while the body is on its way. That can be read."""
        if self.sock is None:
            self.connect()
        with suppress(BrokenPipeError, ConnectionResetError, SSLEOFError):
            super().send(data)


class _SecureConnection(_Connection, HTTPSConnection):
    pass


class _Handler(request.AbstractHTTPHandler):
    http_request = https_request = request.AbstractHTTPHandler.do_request_

    def http_open(self, post: request.Request) -> HTTPResponse:
        return self.do_open(_Connection, post)

    def https_open(self, post: request.Request) -> HTTPResponse:
        return self.do_open(_SecureConnection, post)


def _forms(event: Event) -> list[Event]:
    """An old value at fault must not keep the item's mending or removal from the receiver."""
    return [event, replace(event, before=None)] if event.before else [event]


def _set_aside(event: Event, status: int, delivery: Delivery) -> Delivery:
    logger.warning(
        "The webhook refuses event %d, of the item %r, with status %d. It is set aside, and "
        "`scrapy fedfresh changes --items` still has it.",
        event.cursor,
        event.key,
        status,
    )
    others = [key for key in delivery.set_aside_examples if key != masked(event.key)]
    examples = [*others, masked(event.key)][-SET_ASIDE_EXAMPLES:]
    return replace(delivery, set_aside=delivery.set_aside + 1, set_aside_examples=examples)


def _is_in_log(cursor: int, head: Head) -> bool:
    return head.first - 1 <= cursor <= head.last


def _unbroken(reader: ItemReader, after: int, last: int) -> Iterator[Event]:
    events = reader.events(after, last)
    for cursor in range(after + 1, last + 1):
        if (event := next(events, None)) is None or event.cursor != cursor:
            raise TargetError(f"Event {cursor} left the log before it was sent.")
        yield event


def _summed_up(reader: ItemReader, ids: list[int], cursor: int) -> Iterator[Event]:
    """Yield one event for each entry as it was at a cursor: an ``add``, or else its removal."""
    for start in range(0, len(ids), MOST_EVENTS):
        entries = reader.entries(ids[start : start + MOST_EVENTS])
        later = {entry.key for entry in entries.values() if entry.cursor > cursor}
        for entry in sorted(reader.rewind(entries, cursor).values(), key=lambda x: x.cursor):
            if entry.value is None:
                yield from reader.events(entry.cursor - 1, entry.cursor)
                continue
            source: Entry | Event = entry
            if entry.key in later:  # it has the time and the URL of a later event
                source = next(reader.events(entry.cursor - 1, entry.cursor), None) or entry
            yield Event(
                entry.cursor, source.at, "add", entry.key, source.url, None, entry.value, [], 0
            )


def _batches(events: Iterable[Event], first_end: int) -> Iterator[_Batch]:
    """Group events with their JSON. One that is too large goes alone."""
    batch: _Batch = []
    size = 0
    for event in events:
        text = _text(event)
        is_full = len(batch) == MOST_EVENTS or size + len(text) > MOST_BYTES
        if batch and (is_full or batch[-1][0].cursor == first_end):
            yield batch
            batch, size = [], 0
        batch.append((event, text))
        size += len(text) + 1
    if batch:
        yield batch


def _text(event: Event) -> bytes:
    return json.dumps(as_json(event), separators=(",", ":")).encode()


def _seconds(retry_after: str) -> float:
    try:
        return max(0.0, float(retry_after))
    except ValueError:
        return max(0.0, http_date(retry_after) - time())
