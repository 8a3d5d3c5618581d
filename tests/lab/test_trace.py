import csv
import gzip
import io
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from scrapy_fedfresh.commands.url_list import read_url_list
from scrapy_fedfresh.dates import parse_time
from scrapy_fedfresh.errors import FedfreshError
from scrapy_fedfresh.lab.trace import Life, cut, find_traces, load_traces, read_lives, span
from scrapy_fedfresh.tables import InputError

quick = settings(derandomize=True, deadline=None, max_examples=100, database=None)

T = 1_704_067_200
A, B = "https://x.example/a?q=1,2;3", "https://x.example/é"
EVENTS = [
    (A, T - 500, "create"),
    (B, T + 10, "create"),
    (A, T + 20, "change"),
    (B, T + 30, "delete"),
    (B, T + 30, "create"),
    (B, T + 40, "change"),
]
LIVES = [Life(A, T - 500, changes_at=[T + 20]), Life(B, T + 10, T + 30)]
LIVES.append(Life(B, T + 30, changes_at=[T + 40]))
SPELLINGS = [
    str,
    "{:.3f}".format,
    lambda at: datetime.fromtimestamp(at, UTC).strftime("%Y-%m-%d %H:%M:%S"),
    lambda at: datetime.fromtimestamp(at, timezone(timedelta(hours=-5.5))).isoformat(),
]


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("traces") / "site.csv"


@quick
@given(
    events=st.permutations([*EVENTS, EVENTS[0], EVENTS[2]]),
    columns=st.permutations(["url", "time", "event", "note"]),
    separator=st.sampled_from(",;\t|"),
    ending=st.sampled_from(["\n", "\r\n", "\r", "\n\n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]),
    case=st.sampled_from([str.lower, str.upper, str.title]),
    spell=st.sampled_from(SPELLINGS),
    title=st.sampled_from(["", "Changes, by url\n\n", "sep=;\n", "The url time event log\n"]),
    pack=st.sampled_from([bytes, gzip.compress]),
)
def test_every_way_to_save_a_trace_reads_the_same(
    path, events, columns, separator, ending, encoding, case, spell, title, pack
):
    text = io.StringIO()
    writer = csv.DictWriter(text, columns, delimiter=separator, lineterminator=ending)
    writer.writerow({name: case(name) for name in columns})
    for url, at, event in events:
        writer.writerows([{"url": url, "time": spell(at), "event": case(event), "note": "x"}, {}])
    path.write_bytes(pack((title + text.getvalue()).encode(encoding)))
    assert sorted(read_lives(path), key=lambda life: life.born_at) == LIVES


@quick
@given(st.binary(max_size=40) | st.text('a1,"\n\0 ', max_size=40).map(str.encode))
def test_rows_that_hold_no_event_are_refused_without_a_crash(path, junk):
    path.write_bytes(b"url,time,event\n" + junk)
    with pytest.raises(InputError, match=r"site\.csv"):
        read_lives(path)


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (b"a,01/02/2024,change", "year must come first"),
        (b"a,1704067200000,change", "milliseconds"),
        (b"a,20240102,change", "date or a count"),
        (b"a,1.70407E+09,change", "rounded"),
        (b"a,2024-02-30,change", "out of range"),
        (b"a,2024-01-02 10:00 CST,change", "form is unknown"),
        (b"a,nan,change", "form is unknown"),
        (b"a,,change", "time is missing"),
        (b"a,9,edit", "'edit' is not create"),
        (b"a,9,change,1", "more cells"),
        (b'"a,9,change\na,10,change', "quotes"),
        (b"b,9,change", "no create before"),
        (b"a,9,create", "has existed since"),
        (b"a,9,change\na,8,delete", "was deleted at"),
        (b"caf\x81\x98,9,create", "not UTF-8"),
    ],
)
def test_a_doubtful_row_is_refused_with_file_line_and_cause(path, rows, cause):
    path.write_bytes(b"Title\nurl,time,event\n\na,5,create\n" + rows)
    with pytest.raises(InputError, match=rf"site\.csv, line 5: .*{cause}"):
        read_lives(path)


@pytest.mark.parametrize("later", ["45871", "45870.5", "2025-08-09"])
def test_serial_dates_are_refused(path, later):
    path.write_text(f"url,time,event\na,45870,create\na,{later},change\n")
    with pytest.raises(InputError, match="line 2: 45870 looks like a spreadsheet's serial date"):
        read_lives(path)


def test_seconds_from_the_start_are_not_taken_for_serial_dates(path):
    path.write_text("url,time,event\na,0,create\na,45870,change\n")
    assert read_lives(path) == [Life("a", 0, changes_at=[45870])]


def test_a_trace_may_be_in_a_windows_code_page(path):
    path.write_text("url,time,event\n/café,9,create\n", "cp1252")
    assert read_lives(path) == [Life("/café", 9)]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty"),
        (b"url,time,event\n", "no events"),
        (b"Title\nurl,when,event\n", "line 2: there is no column called 'time'"),
        (b"url,time,Time,event\n", "line 1: two columns"),
        (gzip.compress(b"url,time,event\n", mtime=0)[:-4], "damaged"),
        (b"PK\x03\x04", "workbook"),
    ],
)
def test_a_file_that_is_no_trace_is_refused(path, data, cause):
    path.write_bytes(data)
    with pytest.raises(InputError, match=cause):
        read_lives(path)


@quick
@given(st.integers(0, 4 * 10**12), st.integers(-720, 840))
def test_a_date_in_any_zone_is_the_same_time_as_its_seconds(milliseconds, offset_minutes):
    at = datetime.fromtimestamp(0, UTC) + timedelta(milliseconds=milliseconds)
    local = at.astimezone(timezone(timedelta(minutes=offset_minutes)))
    assert parse_time(local.isoformat()) == parse_time(f"{milliseconds / 1000:.3f}")


@quick
@given(st.text("0123456789-:.,TZE+ ", max_size=20))
def test_any_text_is_a_sound_time_or_a_value_error(text):
    with suppress(ValueError):
        assert abs(parse_time(text)) < 1e12


def test_creation_before_the_window_shows_neither_in_times_nor_in_order():
    cuts = [
        cut([Life("b", b), Life("a", a, changes_at=[50])], 100, 200) for a, b in [(1, 2), (2, 1)]
    ]
    for trace in cuts:
        assert (trace.urls, trace.born_at.tolist()) == (["a", "b"], [100, 100])
        assert not len(trace.change_at)


def test_the_span_leaves_out_years_of_nothing_but_creations():
    assert span([Life("a", 1), Life("b", 900, 990, [950]), Life("c", 960)]) == (900, 990)


def test_a_window_without_time_or_pages_is_refused(path):
    path.write_text("url,time,event\na,100,create\na,200,delete\n")
    with pytest.raises(FedfreshError, match="before --end"):
        load_traces({"site": path}, start=300)
    with pytest.raises(InputError, match="no page exists"):
        load_traces({"site": path}, 300, 400)


def test_a_directory_stands_for_its_tables_whose_names_must_differ(tmp_path):
    for name in ("b.org.csv.gz", "a.CSV", "README.md", "._a.csv"):
        (tmp_path / name).touch()
    assert list(find_traces([tmp_path, tmp_path / "a.CSV"])) == ["a", "b.org"]
    with pytest.raises(FedfreshError, match="both be the site 'a'"):
        find_traces([tmp_path, tmp_path / "a.tsv"])


def test_a_gzip_bomb_is_refused_as_a_trace_and_as_a_list_of_urls(path):
    bomb = gzip.compress(b"\n" * 10**7) * 330
    path.write_bytes(bomb)
    for read in (lambda: read_lives(path), lambda: read_url_list(bomb, "urls.gz")):
        with pytest.raises(InputError, match="limit of 256 MB"):
            read()


def test_a_mistyped_year_is_refused_unless_the_window_leaves_it_out(path):
    path.write_text("url,time,event\n/a,2025-01-01,create\n/a,2925-01-02,change\n")
    with pytest.raises(FedfreshError, match=r"2925-01-02.* limit of 30 years"):
        load_traces({"site": path})
    assert load_traces({"site": path}, end=parse_time("2025-02-01"))["site"].urls == ["/a"]
