"""Keeps each page's responses, packed with zstd.

Pages of one site share most of their bytes, so an early page of each host serves the later ones as
a dictionary. A cell is the number of its dictionary, or 0, and then one frame.
"""

import struct
import sys
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress

from cachetools import LRUCache
from xxhash import xxh3_64_intdigest

from scrapy_fedfresh.errors import CorruptError
from scrapy_fedfresh.storage.base import Batch, Store, Table
from scrapy_fedfresh.storage.schema import DICTIONARIES

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

#: A page whose responses take more than this, with those of its steps, is not stored.
MOST_BYTES = 8 * 2**20
# A host's first pages are its start page and its lists, which are not like most of the others.
PAGES_BEFORE_DICTIONARY = 8
# A larger dictionary would cost more time and memory than it saves room.
DICTIONARY_BYTES = 128 * 2**10
MOST_DICTIONARIES = 2000
DICTIONARIES_IN_MEMORY = 32
# It is zstd's default. Unless it is named, backports.zstd 1.3 may make no use of a dictionary.
LEVEL = 3
_SMALLEST_DICTIONARY = 8  # zstd takes none of fewer bytes
_NUMBER = struct.Struct("<q")


def digest(data: bytes) -> int:
    """Return the positive number by which a page's record names its responses."""
    return xxh3_64_intdigest(data) >> 33 | 1


class ResponseStore:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._by_host: dict[str, int] = {}
        with suppress(CorruptError):  # then new ones are made
            self._by_host = DICTIONARIES.read(store) or {}
        self._pages: Counter[int] = Counter()  # of hosts that have no dictionary
        self._dictionaries: LRUCache[int, zstd.ZstdDict] = LRUCache(DICTIONARIES_IN_MEMORY)
        self._compressors: LRUCache[int, zstd.ZstdCompressor] = LRUCache(DICTIONARIES_IN_MEMORY)

    def put(self, batch: Batch, key: int, host: int, data: bytes) -> None:
        number = self._by_host.get(str(host), 0)
        if not (number and self._dictionary(number, batch)):
            number = self._make_dictionary(batch, host, data)
        if (compressor := self._compressors.get(number)) is None:
            dictionary = self._dictionary(number, batch)
            compressor = self._compressors[number] = zstd.ZstdCompressor(
                LEVEL, zstd_dict=dictionary.as_digested_dict if dictionary else None
            )
        frame = compressor.compress(data, compressor.FLUSH_FRAME)
        batch.cells[Table.RESPONSES][key] = _NUMBER.pack(number) + frame

    def get(self, digests: Mapping[int, int]) -> dict[int, bytes]:
        """Return, by page, those of the responses with these digests that can be read."""
        found = {}
        for key, cell in self._store.cells(Table.RESPONSES, list(digests)).items():
            with suppress(zstd.ZstdError, struct.error, TypeError):  # SQLite may hold any type
                dictionary = self._dictionary(*_NUMBER.unpack_from(cell))
                decompressor = zstd.ZstdDecompressor(dictionary)
                data = decompressor.decompress(cell[_NUMBER.size :], MOST_BYTES)
                if digest(data) == digests[key]:
                    found[key] = data
        return found

    def _dictionary(self, number: int, batch: Batch | None = None) -> zstd.ZstdDict | None:
        if number and number not in self._dictionaries:
            unwritten = batch.cells.get(Table.DICTIONARIES, {}).get(number) if batch else None
            data = unwritten or self._store.cells(Table.DICTIONARIES, [number]).get(number)
            if isinstance(data, bytes) and _number_of(data) == number:
                self._dictionaries[number] = zstd.ZstdDict(data, is_raw=True)
        return self._dictionaries.get(number)

    def _make_dictionary(self, batch: Batch, host: int, data: bytes) -> int:
        if len(self._by_host) >= MOST_DICTIONARIES:
            return 0
        self._pages[host] += 1
        if self._pages[host] <= PAGES_BEFORE_DICTIONARY or len(data) < _SMALLEST_DICTIONARY:
            return 0
        del self._pages[host]
        data = data[:DICTIONARY_BYTES]
        number = self._by_host[str(host)] = _number_of(data)
        batch.cells[Table.DICTIONARIES][number] = data
        DICTIONARIES.put(batch.documents, self._by_host)
        return number


def _number_of(dictionary: bytes) -> int:
    return xxh3_64_intdigest(dictionary) >> 1 | 1
