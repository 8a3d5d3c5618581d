import numpy as np
import pytest

from scrapy_fedfresh.graph.pages import HEAD, PAGE, Flag, PageTable, host_name, place


def test_a_host_has_its_port_but_no_credentials():
    assert host_name("https://me:p@ss@Shop.example:8443/a@b?c=/d") == "shop.example:8443"


def test_ids_and_dates_do_not_split_a_section():
    first, second, other = (
        place(f"http://a.example/{path}") for path in ("news/2025/x", "news/2026/y", "help/z")
    )
    assert first == second
    assert (first[0], first[1] != other[1]) == (other[0], True)


def test_every_key_is_found_however_the_table_grew():
    rng = np.random.default_rng(0)
    keys = rng.integers(-(2**63), 2**63 - 1, 30_001)
    table = PageTable()
    for part in np.split(keys[:-1], [1, 10, 9000, 9500, 13_000, 29_990]):
        pages = np.zeros(len(part), PAGE)
        pages["key"] = part
        table.append(pages)
    assert [table.find(key) for key in keys.tolist()] == [*range(30_000), None]


def test_rows_are_as_they_were_written_whether_or_not_they_have_tails():
    rng = np.random.default_rng(0)

    def random_pages(count, share_with_tails):
        data = rng.integers(1, 64, (count, PAGE.itemsize), np.uint8)
        data[rng.random(count) >= share_with_tails, HEAD.itemsize :] = 0
        return data.view(PAGE).ravel()

    table, expected = PageTable(), np.empty(0, PAGE)
    for count, share in [(5, 0), (200, 0), (3, 1), (3000, 0.1), (30_000, 0)]:
        pages = random_pages(count, share)
        table.append(pages)
        expected = np.append(expected, pages)
        rows = rng.permutation(len(expected))[: len(expected) // 3]
        pages = random_pages(len(rows), share)
        pages["key"] = expected["key"][rows]
        table.put(rows, pages)
        expected[rows] = pages
        assert table.take(np.arange(len(table))).tobytes() == expected.tobytes()
    for value in (7, 0):
        page = table.peek(int(expected["key"][4]))
        page["depth"] = page["twin"] = value
        assert (table["depth"][4], table["twin"][4], page["twin"]) == (value, value, value)


def tracked_table():
    table, pages = PageTable(), np.zeros(6, PAGE)
    pages["key"] = np.arange(6) + 100
    table.append(pages)
    table.track_writes()
    return table


def test_every_kind_of_write_makes_its_row_dirty_until_it_is_drained():
    table, new = tracked_table(), np.zeros(1, PAGE)
    table.set("depth", np.array([0]), 3)
    table.set_bits("flags", 1, Flag.STEPS)
    table.peek(102)["worth"] = 0
    table.put(np.array([3]), table.take(np.array([3])))
    table.drop(np.array([4]))
    table.add(new)
    assert sorted(table.drain_dirty()["key"]) == [0, 100, 101, 102, 103, 104]
    assert not len(table.drain_dirty())


def test_an_untracked_write_is_stored_only_with_the_next_write_to_its_row():
    table = tracked_table()
    table.set("depth", 0, 1)
    with table.untracked():
        table.set("inlinks", np.array([0, 1]), 7)
    assert table.drain_dirty()[["key", "inlinks"]].tolist() == [(100, 7)]
    table.set("depth", 1, 1)
    assert table.drain_dirty()[["key", "inlinks"]].tolist() == [(101, 7)]


def test_a_write_cannot_go_round_the_table():
    table = tracked_table()
    for column in (table["flags"], table["worth"], table.heads["depth"]):
        with pytest.raises(ValueError, match="read-only"):
            column[0] = 1


def test_a_page_that_comes_back_from_another_worker_gets_its_row_again():
    table = tracked_table()
    pages = table.take(np.array([2, 4]))
    table.drop(np.array([2, 3]), Flag.ELSEWHERE)
    assert (table.find(102), len(table.drain_dirty())) == (None, 0)
    pages["key"][1] = 999
    assert table.add(pages).tolist() == [2, 6]
    assert (table.find(102), table.find(103), table.dropped) == (2, None, 1)
