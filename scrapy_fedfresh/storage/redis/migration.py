"""Makes a state in Redis, or converts it beside others who do so. ``migrate.lua`` says how."""

import logging
import os
from collections.abc import Sequence
from time import monotonic, sleep
from typing import Any

import msgpack
import numpy as np

from scrapy_fedfresh.errors import StateError, StateInUseError
from scrapy_fedfresh.storage.migrations import DROPPED_TABLES, LAYOUT, Conversion
from scrapy_fedfresh.storage.redis import records
from scrapy_fedfresh.storage.redis.keyspace import Keyspace, parts_of
from scrapy_fedfresh.storage.redis.reader import number_of, read_document, read_rows

logger = logging.getLogger(__name__)

ROWS_PER_COPY = 2000
PAUSE_S = 0.25


class Migration:
    def __init__(self, keys: Keyspace) -> None:
        self._keys = keys

    def create(self, shards: int) -> None:
        self._step("create", shards=shards)

    def convert(self, patience_s: float) -> dict[bytes, bytes]:
        """Wait so long for older workers to stop, and return the converted state's ``meta``."""
        keys, deadline = self._keys, monotonic() + patience_s
        logger.info(
            "%s will be converted to format %d once no older worker runs.",
            keys.title,
            LAYOUT.version,
        )
        while (meta := keys.read_meta()) and keys.conversion.is_needed:
            try:
                answer = self._step("fence", [f"copy:{name}" for name in self._copies()])
                if answer.get(b"fenced"):
                    with keys.readable():
                        self._copy_and_switch()
            except StateError:
                if not keys.has_new_layout():  # or another's work has upset the reading
                    raise
                continue
            if answer.get(b"busy") and monotonic() < deadline:
                sleep(PAUSE_S)
            elif answer.get(b"busy"):
                raise StateInUseError(
                    f"{keys.title} is in use by workers of an older release, and was left as it "
                    "is. Stop them all, and then start this one, which converts the frontier."
                )
        return meta

    def _copy_and_switch(self) -> None:
        keys, conversion, obsolete = self._keys, self._keys.conversion, sorted(DROPPED_TABLES)
        if conversion.changes_pages or keys.parts != parts_of(Conversion(LAYOUT)):
            obsolete += keys.row_names()
            self._copy_rows()
        if conversion.changes_observations:
            obsolete.append("observations")
            for entry, fields in keys.do("xrange", "observations"):
                found = conversion.observations(records.inflate(fields[b""]))
                self._copy("observations", records.deflate(found.tobytes()), entry=number_of(entry))
        documents = {
            name: msgpack.packb(value)
            for step in conversion.steps
            for name in step.documents
            if (value := read_document(keys, name))
        }
        copies = self._copies()
        names = [*obsolete, *copies, *(f"copy:{name}" for name in copies)]
        self._step("switch", names, obsolete=obsolete, documents=documents)

    def _copy_rows(self) -> None:
        parts = parts_of(Conversion(LAYOUT))
        for first in range(0, self._keys.pages, ROWS_PER_COPY):
            pages = read_rows(self._keys, first, ROWS_PER_COPY)
            rows = pages.view(np.uint8).reshape(len(pages), pages.itemsize)
            for part in parts:
                for name, offset, run in part.spans(first, first + len(rows)):
                    data = rows[run, part.start : part.start + part.size]
                    if part.start == 0 or data.any():
                        self._copy(name, data.tobytes(), offset=offset)

    def _copy(self, name: str, data: bytes, **place: int) -> None:
        self._step("copy", [f"copy:{name}"], name=name, data=data, **place)

    def _copies(self) -> list[str]:
        return [name.decode(errors="replace") for name in self._keys.do("smembers", "copies")]

    def _step(self, action: str, names: Sequence[str] = (), /, **call: Any) -> dict[bytes, Any]:
        keys = self._keys
        call |= {"source": keys.stored_layout, "target": LAYOUT.pack(), "format": LAYOUT.version}
        call |= {"layout": keys.conversion.layout.pack(), "new_epoch": os.urandom(8)}
        return keys.run("migrate", names, action=action, **call)
