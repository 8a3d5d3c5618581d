"""The codec of stored responses gives back what it was given, or nothing."""

from contextlib import closing
from random import Random

import pytest
from scrapy import Request
from scrapy.http import HtmlResponse, JsonResponse, Response

from scrapy_fedfresh.crawl.responses.stored import Recording, StoredResponses
from scrapy_fedfresh.storage.base import Batch, Table
from scrapy_fedfresh.storage.responses import PAGES_BEFORE_DICTIONARY, ResponseStore, digest
from scrapy_fedfresh.storage.sqlite import SqliteStore

URL = "http://shop.example/"
ASKING = 7


def made_up(rng):
    kind = rng.choice([Response, HtmlResponse, JsonResponse])
    return kind(
        URL + rng.choice(["", "other"]),
        status=rng.choice([200, 206, 404]),
        headers={"X-Note": [rng.randbytes(rng.randrange(5)) for _ in range(rng.randint(1, 2))]},
        body=b"<nav>The menu</nav>" * rng.randrange(50) + rng.randbytes(rng.randrange(300)),
        request=Request(URL),
        **({} if kind is Response else {"encoding": rng.choice(["utf-8", "cp1252", "shift_jis"])}),
    )


def traits(response):
    encoding = getattr(response, "encoding", None)
    return type(response), response.url, response.status, response.headers, response.body, encoding


def damaged(cell, rng):
    at = rng.randrange(len(cell))
    flipped = cell[:at] + bytes([cell[at] ^ 1 << rng.randrange(8)]) + cell[at + 1 :]
    return rng.choice([flipped, cell[:at], rng.randbytes(at), None, "text", 5])


@pytest.mark.parametrize("seed", range(5))
def test_responses_come_back_as_they_were_and_damage_never_gives_others(tmp_path, seed):
    rng = Random(seed)
    keys = range(4 * PAGES_BEFORE_DICTIONARY)
    pages = {key: [made_up(rng) for _ in range(rng.randint(1, 3))] for key in keys}
    with closing(SqliteStore(tmp_path / "state", write=True)) as store:
        writer, batch, packed = ResponseStore(store), Batch(), {}
        for key, responses in pages.items():
            recording = Recording(ASKING)
            for step, response in enumerate(responses):
                recording.add(step, response, {})
            packed[key] = recording.pack()
            writer.put(batch, key, key % 2, packed[key])
        store.commit(batch)
        digests = {key: digest(data) for key, data in packed.items()}
        assert ResponseStore(store).get(digests) == packed
        for key, responses in pages.items():
            assert StoredResponses.unpack(packed[key], ASKING + 1) is None
            stored = StoredResponses.unpack(packed[key], ASKING)
            again = [stored.answer(step, Request(URL), 0) for step in range(len(responses))]
            assert list(map(traits, again)) == list(map(traits, responses))

        for table in (Table.RESPONSES, Table.DICTIONARIES) * 10:
            harm, cells = Batch(), batch.cells[table]
            harm.cells[table] = {number: damaged(cell, rng) for number, cell in cells.items()}
            store.commit(harm)
            assert ResponseStore(store).get(digests).items() < packed.items()
            store.commit(batch)
