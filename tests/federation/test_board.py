"""The board on a real Redis. Where both can, it behaves as the one in memory does."""

import pytest

from scrapy_fedfresh.federation.board import (
    MOST_BYTES,
    MOST_FIELDS,
    MOST_FRAMES,
    PREFIX,
    BoardError,
    MemoryBoard,
    RedisBoard,
)

EVERY_BYTE = bytes(range(256))
OPERATIONS = [
    lambda board: board.put("key", {b"a": b"1"}, 60),
    lambda board: board.get("key", [b"a"]),
    lambda board: board.names("key"),
    lambda board: board.remove("key", [b"a"]),
    lambda board: board.append("key", b"1", 60),
    lambda board: board.read("key", 0),
]


@pytest.fixture
def board(redis_server):
    return RedisBoard(redis_server.client)


@pytest.fixture(params=["redis", "memory"])
def any_board(request):
    return request.getfixturevalue("board") if request.param == "redis" else MemoryBoard()


def assert_every_operation_fails(board, cause):
    for operation in OPERATIONS:
        with pytest.raises(BoardError, match=cause):
            operation(board)


def test_a_table_keeps_binary_fields_until_they_are_removed(any_board):
    any_board.put("table", {b"\0\xff": EVERY_BYTE, b"b": b"old"}, 60)
    any_board.put("table", {b"b": b"new"}, 60)
    assert any_board.get("table", [b"b", b"unset", b"\0\xff"]) == [b"new", b"", EVERY_BYTE]

    any_board.remove("table", [b"b", b"unset"])
    assert any_board.names("table") == [b"\0\xff"]
    assert any_board.names("another") == []


def test_a_feed_is_read_in_order_a_bounded_piece_at_a_time(any_board):
    frames = [EVERY_BYTE[number:] for number in range(MOST_FRAMES + 3)]
    for frame in frames:
        any_board.append("feed", frame, 60)
    assert any_board.read("feed", 0) == frames[:MOST_FRAMES]
    assert any_board.read("feed", MOST_FRAMES) == frames[MOST_FRAMES:]
    assert any_board.read("feed", len(frames)) == []


def test_an_oversized_value_comes_back_empty_and_keeps_its_place(any_board):
    largest = bytes(MOST_BYTES)
    any_board.put("table", {b"over": largest + b"!", b"fits": largest}, 60)
    for frame in (largest + b"!", largest):
        any_board.append("feed", frame, 60)
    assert any_board.get("table", [b"over", b"fits"]) == [b"", largest]
    assert any_board.read("feed", 0) == [b"", largest]


def test_every_write_gives_its_key_a_new_lifetime(board, redis_server):
    for ttl_s in (100, 1000):
        board.put("table", {b"a": b"1"}, ttl_s)
        board.append("feed", b"1", ttl_s)
        for key in ("table", "feed"):
            assert ttl_s / 2 < redis_server.client.ttl(PREFIX + key) <= ttl_s
    assert redis_server.client.dbsize() == 2


def test_a_crowded_table_is_refused_and_overlong_names_are_left_out(board):
    board.put("table", {b"a": b"1", b"b" * 1000: b"1"}, 60)
    assert board.names("table") == [b"a"]

    board.put("table", {b"%d" % number: b"1" for number in range(MOST_FIELDS)}, 60)
    with pytest.raises(BoardError, match=f"more than {MOST_FIELDS} fields"):
        board.names("table")


def test_a_key_of_another_type_is_an_error_and_is_left_alone(board, redis_server):
    redis_server.client.set(PREFIX + "key", b"someone else's")
    assert_every_operation_fails(board, "WRONGTYPE")
    assert redis_server.client.get(PREFIX + "key") == b"someone else's"
    assert redis_server.client.ttl(PREFIX + "key") == -1


@pytest.mark.parametrize("keep_data", [True, False])
def test_the_board_fails_while_redis_is_down_and_works_after(board, redis_server, keep_data):
    board.append("feed", b"before", 60)
    redis_server.kill()
    assert_every_operation_fails(board, "ConnectionError")

    redis_server.start(keep_data=keep_data)
    board.append("feed", b"after", 60)
    assert board.read("feed", 0) == [b"before"] * keep_data + [b"after"]


def test_a_full_redis_refuses_writes_and_can_still_be_read(make_redis_server):
    board = RedisBoard(make_redis_server(config={"maxmemory": 1}).client)
    with pytest.raises(BoardError, match="maxmemory"):
        board.append("feed", b"1", 60)
    assert board.read("feed", 0) == []
