"""An item that very many pages yield, such as their seller, costs each page the same."""

from collections import Counter
from contextlib import closing
from functools import partial
from random import Random

import msgspec
import pytest

from scrapy_fedfresh.dataset.claims import Claim, PageClaims
from scrapy_fedfresh.dataset.holders import MOST_LISTED
from scrapy_fedfresh.dataset.values import pack
from scrapy_fedfresh.dataset.writer import mark_stale
from scrapy_fedfresh.errors import StateError
from scrapy_fedfresh.storage.base import Batch, Table
from scrapy_fedfresh.storage.dump import Archive, dump
from scrapy_fedfresh.storage.items import Doubt, Holder, encode, entry_id
from scrapy_fedfresh.storage.sqlite import SqliteStore
from tests.harness.writing import Writing

SELLER = entry_id("seller")
PAGES = range(2, 2 + 5 * MOST_LISTED)


class Metered:
    """A store that counts its reads of cells, and the bytes of the cells that come and go."""

    def __init__(self, store):
        self._store = store
        self.work = Counter()

    def __getattr__(self, name):
        return getattr(self._store, name)

    def cells(self, table, numbers):
        found = self._store.cells(table, numbers)
        self.work.update(reads=1, read=sum(map(len, found.values())))
        return found

    def commit(self, batch):
        cells = [cell for table in batch.cells.values() for cell in table.values()]
        self.work.update(written=sum(8 + len(cell or b"") for cell in cells))
        self._store.commit(batch)


@pytest.fixture
def store(tmp_path):
    with closing(SqliteStore(tmp_path / "state.sqlite3", write=True)) as store:
        yield store


def seller(writing):
    return writing.writer.reader.entries([SELLER])[SELLER]


def reserve_cells(store):
    return sum(map(len, store.scan(Table.HOLDERS)))


def visit(writing, pages, price):
    for page in pages:
        writing.visit(page, {"seller": price} if price else {})
    writing.commit()


def claim(writing, page, *claims):
    writing.writer.claim(
        PageClaims(page, f"/{page}", 0, {SELLER: list(claims)}), partial(Doubt, page, 0)
    )


def work_by_stage(path, size):
    with closing(SqliteStore(path, write=True)) as store:
        writing, stages = Writing(metered := Metered(store)), {}
        pages, digest = list(range(2, size + 2)), entry_id("seller 1")
        steps = {
            "first crawl": (lambda page: writing.visit(page, {"seller": 1}), {"seller": 1}),
            "revisit": (lambda x: claim(writing, x, Claim(digest, SELLER, digest)), {"seller": 1}),
            "change": (lambda page: writing.visit(page, {"seller": 2}), {"seller": 2}),
            "removal": (lambda page: writing.visit(page, {}), {}),
        }
        for stage, (step, items) in steps.items():
            metered.work = stages[stage] = Counter()
            Random(stage).shuffle(pages)
            for start in range(0, size, 20):
                for page in pages[start : start + 20]:
                    step(page)
                writing.commit()
                assert len(seller(writing).holders) <= MOST_LISTED
            writing.settle()
            assert writing.items() == items
        assert (writing.writer.head.last, reserve_cells(store)) == (3, 0)
        return stages


def test_the_work_grows_in_step_with_the_pages(tmp_path):
    small, large = (work_by_stage(tmp_path / f"{size}.sqlite3", size) for size in (200, 2000))
    for stage, work in large.items():
        for measure, amount in work.items():
            # Larger numbers take more bytes. Growth with the square would give 100.
            assert amount <= 15 * small[stage][measure], (stage, measure)
        assert work["reads"] < 2000 / 3, f"{stage} asks the store once for each page"


@pytest.mark.parametrize("seed", range(3))
def test_an_entry_lives_while_any_page_yields_it(open_store, seed):
    rng, prices, dropped = Random(seed), {}, set()
    with open_store() as store:
        writing = Writing(store)
        for turn in range(120):
            leaving = (0.1, 1.0)[turn // 20 % 2]
            for page in rng.choices(PAGES, k=rng.randint(1, 25)):
                prices.pop(page, None)
                dropped.discard(page)
                if rng.random() < leaving:
                    claim(writing, page)
                elif rng.random() < 0.4:
                    dropped.add(page)
                    claim(writing, page, Claim(1, SELLER, key="seller"))
                else:
                    price = prices[page] = rng.randint(1, 3)
                    value = pack({"name": "seller", "price": price})
                    claim(writing, page, Claim(price, SELLER, key="seller", value=value))
            writing.commit()
            writing.settle()

            assert writing.items().get("seller") in (set(prices.values()) or {None})
            entry = seller(writing)
            for kind, pages in enumerate([prices.keys(), dropped]):
                listed = {x.page for x in entry.holders if (x.value is None) == kind}
                assert listed <= pages
                assert len(listed) == min(len(pages), MOST_LISTED)
                assert len(listed) + entry.reserve[kind] == len(pages)
            assert reserve_cells(store) == 2 * sum(entry.reserve)


def test_a_page_that_disagrees_stays_listed(store):
    writing = Writing(store)
    visit(writing, PAGES, 1)
    visit(writing, [PAGES[3]], 2)
    visit(writing, range(100, 200), 1)
    writing.settle()
    assert (writing.items(), writing.writer.head.conflicts) == ({"seller": 1}, 1)
    visit(writing, [PAGES[3]], 1)
    assert writing.writer.head.conflicts == 0


@pytest.mark.parametrize(
    ("standings", "price", "conflicts"),
    [
        ({2: 5, 3: 9, 4: 7}, 3, 1),
        ({2: 0, 3: 0, 4: 0}, 2, 1),
        ({2: 1, 3: 4, 4: 4}, 3, 1),
        ({2: -1, 3: -1, 4: 0}, 4, 0),
        ({2: -2, 3: -1, 4: -1}, 3, 0),
    ],
)
def test_the_page_that_stands_highest_gives_the_value(store, standings, price, conflicts):
    writing = Writing(store)
    for page in standings:
        visit(writing, [page], page)
    writing.settle(standings.get)
    assert (writing.items(), writing.writer.head.conflicts) == ({"seller": price}, conflicts)


def test_a_sound_page_in_reserve_goes_before_listed_ones_that_fail(store):
    writing = Writing(store)
    for page in PAGES:
        visit(writing, [page], page)
    sound = PAGES[5]
    assert sound not in {holder.page for holder in seller(writing).holders}
    writing.settle(lambda page: 0 if page == sound else -1)
    assert (writing.items(), seller(writing).url) == ({"seller": sound}, f"/{sound}")


def test_an_entry_of_format_4_is_shortened_and_loses_no_page(store):
    writing = Writing(store)
    visit(writing, [PAGES[0]], 1)
    entry = seller(writing)
    entry.holders += [Holder(page, entry.digest, b"", f"/{page}") for page in PAGES[1:]]
    batch = Batch()
    batch.cells[Table.ENTRIES][SELLER] = encode(msgspec.structs.astuple(entry)[:11])
    store.commit(batch)
    for page in PAGES:
        assert writing.items() == {"seller": 1}
        claim(writing, page)
        writing.settle()
        writing.settle()
        assert len(seller(writing).holders) <= MOST_LISTED
    assert (writing.items(), reserve_cells(store)) == ({}, 0)


def test_a_dump_keeps_the_reserve(store, tmp_path):
    visit(Writing(store), PAGES, 1)
    dump(store, tmp_path / "dump")
    with closing(SqliteStore(tmp_path / "copy.sqlite3", write=True)) as copy:
        Archive(tmp_path / "dump").load(copy)
        writing = Writing(copy)
        for page in {*PAGES} - {PAGES[5]}:
            claim(writing, page)
        writing.commit()
        writing.settle()
        assert (writing.items(), seller(writing).url) == ({"seller": 1}, f"/{PAGES[5]}")


def test_a_stale_dataset_forgets_the_reserve(open_store):
    with open_store() as store:
        visit(Writing(store), PAGES, 1)
        mark_stale(store)
        writing = Writing(store)
        assert (seller(writing).reserve, reserve_cells(store)) == ((0, 0), 0)
        writing.settle()
        assert writing.items() == {}


def test_a_damaged_reserve_is_reported(store):
    writing = Writing(store)
    visit(writing, PAGES, 1)
    batch = Batch()
    batch.cells[Table.HOLDERS] = {n: None for cells in store.scan(Table.HOLDERS) for n in cells}
    store.commit(batch)
    with pytest.raises(StateError, match="dataset"):
        visit(writing, [PAGES[0]], None)
