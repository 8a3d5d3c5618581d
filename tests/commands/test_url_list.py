import csv
import gzip
import io
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from scrapy_fedfresh.commands.url_list import Listed, Skipped, read_url_list
from scrapy_fedfresh.errors import FedfreshError

A, B, C = "https://shop.test/a", "https://shop.test/b", "https://shop.test/café"
ODD = [
    "https://shop.test/a,b",
    "https://shop.test/a;jsessionid=1",
    "https://shop.test/?ids=1,2,3",
    "https://shop.test/map/@48.85,2.35",
    "https://shop.test/Paris,_Texas",
    "https://shop.test/a|b",
    "https://shop.test/price list.pdf",
    "https://shop.test/go?to=https://other.test/",
    "https://bücher.test/straße#teil",
    "HTTP://[::1]:8080",
]
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]


def read(text, column=""):
    return read_url_list(text if isinstance(text, bytes) else text.encode(), "seeds.txt", column)


def pairs(text, column=""):
    return [(url, importance) for _, url, importance in read(text, column).urls]


@settings(derandomize=True, deadline=None, max_examples=200)
@given(
    urls=st.lists(st.sampled_from([A, B, C, *ODD]), min_size=1, unique=True),
    importance=st.sampled_from([0.5, 2.0, 0.125, 1234.5]),
    mark=st.sampled_from(".,"),
    separator=st.sampled_from(",;\t|"),
    ending=st.sampled_from(["\n", "\r\n", "\r", "\n\n"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    header=st.permutations(["url", "importance", "note"]),
    case=st.sampled_from([str.lower, str.upper, str.title]),
    title=st.sampled_from(["", "URLs\n", "Pages, by link\n\n", "# saved\n", "sep={}\n"]),
    encoding=st.sampled_from(ENCODINGS),
    pack=st.sampled_from([bytes, gzip.compress]),
)
def test_every_way_to_save_a_table_reads_the_same(
    urls, importance, mark, separator, ending, quoting, header, case, title, encoding, pack
):
    out = io.StringIO()
    writer = csv.writer(out, delimiter=separator, lineterminator=ending, quoting=quoting)
    writer.writerow(map(case, header))
    for url in urls:
        cells = {"url": url, "importance": str(importance).replace(".", mark), "note": B}
        writer.writerow(cells[name] for name in header)
    data = pack((title.format(separator) + out.getvalue()).encode(encoding))
    assert pairs(data) == [(url, importance) for url in urls]
    assert read(data).skipped == []


@settings(derandomize=True, deadline=None)
@given(
    odd=st.lists(st.sampled_from(ODD), unique=True),
    spell=st.sampled_from(
        [
            "{}".format,
            " \u00a0{}\t ".format,
            '"{}"'.format,
            "{}  # mine".format,
            json.dumps,
            lambda url: json.dumps(url).replace("/", "\\/"),
            lambda url: json.dumps({"URL": url, "image": A}),
        ]
    ),
    encoding=st.sampled_from(ENCODINGS),
)
def test_a_list_keeps_what_is_within_its_urls(odd, spell, encoding):
    urls = [*odd, C]
    assert pairs("\n".join(map(spell, urls)).encode(encoding)) == [(url, None) for url in urls]


@pytest.mark.parametrize(
    "text",
    [
        f"{A},0.5\n{B},",
        f"{A};0,5\n{B};",
        f"{A}\t0,5\n{B}",
        f'{A},"0,5"\n{B},',
        f'"{A}" , 0.5\n{B},',
        f"My pages\n{A}, .5\n{B},",
        f"```csv\nurl,importance\n{A},0.5\n{B}\n```",
        f"sep=;\n{A};0,5\n{B};",
        f"url;importance\n{A};０．５\n{B}",
        f'```json\n// ours\n[{{"url": "{A}", "importance": 0.5}},\n"{B}",]\n```',
        f"url importance\n{A} 0.5\n{B}",
        f"# url,importance\n{A},0.5\n{B}",
        f"Seite;Importance\n{A};5e-1\n;\n{B}",
        f"Page,Address,Importance\nHome,{A},0.5\nAbout,{B},",
        f'url,note,importance\n{A},"two\nlines",0.5\nurl,note,importance\n{B}',
        f'{{"url": "{A}", "importance": 0.5}}\n\n"{B}"',
        f'Title\n{{"link": ["{A}"], "importance": "0,5"}},\n{{"url": "{B}", "importance": null}}',
        json.dumps([{"url": A, "importance": 0.5}, B]),
        json.dumps([{"url": A, "importance": 0.5}], indent=2) + json.dumps([B]),
    ],
)
def test_the_importance_is_optional_in_every_layout(text):
    assert pairs(text) == [(A, 0.5), (B, None)]


@pytest.mark.parametrize(
    "text",
    [
        f"Home,{A}\nAbout,{B}",
        f"{A};;\n{B};;",
        f"URL\n{A}\n{B}",
        f"Seite;Besuche\n;(pro Tag)\n{A};70\n{B};3",
        f"url,visits\n{A},7\n{B},9",
        f"Seite;Besuche\n{A};70\n{B};3",
        f"Seite;Besuche;Titel\n{A};70\n{B};",
        f"url,weight,priority\n{A},45,2\n{B},350 g,high",
        json.dumps([{"url": A, "weight": 45}, {"url": B, "priority": "high"}]),
        f"Top pages,Clicks,Impressions,CTR,Position\n{A},120,3400,3.5%,4.2\n{B},9,80,11%,7",
        f"id\timage_link\tlink\tprice\n1\t{A}.jpg\t{A}\t5 EUR\n2\t{B}.jpg\t{B}\t7 EUR",
        json.dumps([{"image_link": f"{url}.jpg", "link": url} for url in (A, B)]),
    ],
)
def test_other_columns_are_passed_over(text):
    assert pairs(text) == [(A, None), (B, None)]


@pytest.mark.parametrize(
    ("text", "column"),
    [
        (f"From,To\n{A},{B}", "to"),
        (f"url,Canonical URL\n{A},{B}", "Canonical URL"),
        (f"{A},{B}", "2"),
        (json.dumps({"from": A, "to": B}), "to"),
    ],
)
def test_the_column_can_be_named_or_numbered(text, column):
    assert pairs(text, column) == [(B, None)]


def test_a_title_with_a_comma_does_not_split_the_urls():
    assert pairs(f"My pages, by age\n{ODD[4]}") == [(ODD[4], None)]
    assert pairs(f"Pages,sorted\n{ODD[0]}\n{B}") == [(ODD[0], None), (B, None)]


def test_an_unknown_column_is_refused_with_those_that_exist():
    with pytest.raises(FedfreshError, match=r"no column 'too'.*one of: from, to"):
        read(f"From,To\n{A},{B}", "too")


@pytest.mark.parametrize("others", [0, 2, 5_000])
@pytest.mark.parametrize(
    ("path", "encoding"),
    [("café", "cp1252"), ("smørrebrød", "cp1252"), ("新闻", "utf-8")],
)
def test_one_url_beyond_ascii_is_read_in_a_list_of_any_length(path, encoding, others):
    urls = [f"{A}/{number}" for number in range(others)]
    urls.insert(others // 3, f"https://shop.test/{path}")
    assert pairs("\r\n".join(urls).encode(encoding)) == [(url, None) for url in urls]


@pytest.mark.parametrize(("other", "meant"), [("0,5", 1.25), ("0.5", 1250), ("1.000,5", 1.25)])
def test_another_row_settles_which_mark_is_decimal(other, meant):
    assert pairs(f"url;importance\n{A};1,250\n{B};{other}")[0] == (A, meant)


def test_a_json_number_has_one_meaning():
    assert pairs(f'{{"url": "{A}", "importance": 1.125}}') == [(A, 1.125)]


def test_each_skipped_line_has_its_number_and_cause():
    rows = [f"{C};2", "", "# old", "ftp://shop.test/;1", "shop.test/a;1", "https://shop.test:x;1"]
    rows += [f"{A};high", f"{A};0", ";3", "https://shop.test/caf%C3%A9;2", f"{C};3", B]
    found = read("\n".join(["url;importance", *rows]))
    assert found.urls == [Listed(2, C, 2.0), Listed(13, B, None)]
    assert found.skipped == [
        Skipped(5, "ftp://shop.test/", "does not start with http:// or https://"),
        Skipped(6, "shop.test/a", "does not start with http:// or https://"),
        Skipped(7, "https://shop.test:x", "not a valid URL"),
        Skipped(8, A, "the importance 'high' is not a number above 0"),
        Skipped(9, A, "the importance '0' is not a number above 0"),
        Skipped(10, ";3", "no URL"),
        Skipped(11, "https://shop.test/caf%C3%A9", "repeats line 2"),
        Skipped(12, C, "repeats line 2, whose importance is kept"),
    ]


def test_a_bad_json_line_is_skipped_and_the_rest_is_read():
    found = read(f'{{"url": "{A}", "importance": true}}\n{{"url": 1}}\n7\n"{B}"\n{{"url": "ht')
    assert found.urls == [Listed(4, B, None)]
    assert [line for line, _, _ in found.skipped] == [1, 2, 3, 5]


def test_values_in_a_json_array_have_their_own_lines():
    assert [line for line, _, _ in read(json.dumps([A, {"url": B}, C], indent=1)).urls] == [2, 3, 6]


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        (f"\n{A},{B}", 2, "several columns hold URLs.*--column"),
        (f"{A} {B}", 1, "several columns hold URLs.*--column"),
        (f"from;link\n{A};{B}", 2, "several columns hold URLs.*--column"),
        (f"url,URL\n{A},{B}", 1, "two columns are called 'url'"),
        (f'{{"from": "{A}", "to": "{B}"}}', 1, "several columns hold URLs .from, to."),
        (f"url;importance\n{A};2\n{B};1,000", 3, "may mean 1 or 1000"),
        (f"url,importance\n{A},1.500", 2, "may mean 1.5 or 1500"),
        (f"url,importance\n{A},0,5", 2, "more cells than the header"),
        (f"{A},0,5\n{B},1,5", 1, "may or may not be the importance"),
        (f"1,{A}\n2,{B}", 1, "may or may not be the importance"),
        (f"{A}\n{B},2", 2, "may be part of the URL"),
        (f"url\n{A},1\n{B},2", 2, "more cells than the header"),
        (f"https://shop.test,\n{A},b", 2, "may be part of the URL"),
        (f"{A},Home\n{B},About", 1, "may be part of the URL"),
        (f"{A},x,1\n{B},2", 1, "may be part of the URL"),
        (f'url,importance\n"{A},1\n{B},2', 2, "quotes"),
        (f'[\n"{A}",\n{{"url" "{B}"}}]', 3, "not valid JSON"),
        (f"{C}\n".encode() + C.encode("cp1252"), 1, "not UTF-8"),
        (f"{A}\n{B}/новости".encode("cp1251"), 2, "not UTF-8"),
        (f"{A}\n{B}/新闻".encode("gbk"), 2, "not UTF-8"),
        (f"{A}\n\0\0{B}", 2, "not text"),
    ],
)
def test_an_ambiguous_file_is_refused_with_name_line_and_cause(text, line, cause):
    with pytest.raises(FedfreshError, match=rf"seeds\.txt, line {line}: .*{cause}"):
        read(text)


@pytest.mark.parametrize(
    ("data", "cause"),
    [(b"PK\x03\x04", "workbook"), (gzip.compress(A.encode(), mtime=0)[:-9], "damaged")],
)
def test_a_workbook_or_a_damaged_archive_is_refused(data, cause):
    with pytest.raises(FedfreshError, match=cause):
        read(data)


@pytest.mark.parametrize("text", ["", "\n# none\n", "url,importance\n", "[]"])
def test_an_empty_list_has_no_urls(text):
    assert (read(text).urls, read(text).skipped) == ([], [])


@settings(derandomize=True, deadline=None, max_examples=500)
@given(st.lists(st.sampled_from([A, "url", "sep=", "importance", "1", *'\n\n,;\t "{}[]:#.\\é'])))
def test_any_text_gives_web_urls_or_one_clear_error(pieces):
    try:
        urls = read("".join(pieces)).urls
    except FedfreshError:
        urls = []
    assert all(url.startswith(A) and (weight is None or weight > 0) for _, url, weight in urls)
