import zlib
from io import BytesIO

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pypdf import PdfReader, PdfWriter
from pypdf.annotations import Link

from scrapy_fedfresh.change import Body, Comparison, Detection, content_digest
from scrapy_fedfresh.change.rows import Version
from tests.change.pdfs import pdf, showing


def digest(data, notes=None, **options):
    return content_digest(Detection(**options), Body(data, "application/pdf"), notes)


def test_dates_ids_and_layout_are_no_change_but_text_is():
    first = digest(pdf([showing("Oak 5")]))
    assert first == digest(pdf([showing("Oak 5", left=90)], year=2025))
    assert first != digest(pdf([showing("Oak 6")]))
    assert first != digest(pdf([showing("Oak 5"), showing("Elm")]))


@pytest.mark.parametrize("page", [b"/Im Do", showing("Scanned by Oak") + b" /Im Do"])
def test_another_image_is_a_change(page):
    first = digest(pdf([page], image=b"a"))
    assert first == digest(pdf([page], image=b"a", year=2025)) != digest(pdf([page], image=b"b"))


def test_a_page_without_text_is_compared_by_its_drawing():
    first = digest(pdf([b"0 0 9 9 re f"]))
    assert first == digest(pdf([b"0 0 9 9 re f"], year=2025)) != digest(pdf([b"0 0 9 8 re f"]))


def test_links_and_attachments_count():
    def rewritten(url, attachment):
        writer = PdfWriter(clone_from=PdfReader(BytesIO(pdf([showing("Oak")]))))
        writer.add_annotation(0, Link(rect=(0, 0, 9, 9), url=url))
        writer.add_attachment("invoice.xml", attachment)
        return digest(writer.write(BytesIO())[1].getvalue())

    assert len({rewritten("a", b"1"), rewritten("b", b"1"), rewritten("a", b"2")}) == 3


def test_patterns_are_cut_from_the_text():
    first, second = (pdf([showing(f"Oak, printed at {hour}:00")]) for hour in (1, 2))
    options = {"ignore_patterns": (r"\d+:00",)}
    assert digest(first, **options) == digest(second, **options)


def test_pages_past_the_limit_on_reading_still_count():
    def long(last, year):
        return digest(pdf([showing("Oak") + b" " * 300_000, showing(last)], year=year))

    assert long("Elm 5", 2024) == long("Elm 5", 2025) != long("Elm 6", 2025)


@pytest.mark.parametrize(
    "make",
    [
        lambda text, year: pdf([showing(text) + b" " * 9_000_000], year=year, pack=zlib.compress),
        lambda text, year: pdf([showing(text)], year=year).partition(b"xref")[0],
    ],
)
def test_a_huge_or_damaged_file_is_compared_as_bytes_less_its_dates(make, caplog):
    notes = set()
    assert (
        digest(make("Oak", 2024), notes) == digest(make("Oak", 2025)) != digest(make("Elm", 2025))
    )
    assert "as bytes" in notes.pop()
    assert caplog.records == []


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.integers(0, 250), st.binary(min_size=1, max_size=9))
def test_files_with_a_damaged_end_and_other_text_still_differ(offset, damage):
    first, second = (pdf([showing(text)]) for text in ("Oak 5", "Oak 6"))
    start = first.index(b"xref") + offset
    first, second = (data[:start] + damage + data[start:] for data in (first, second))
    assert digest(first) != digest(second)


def fetch(version, data, *, as_item):
    comparison = Comparison(Detection(), version)
    comparison.add_body(Body(data, "application/pdf"))
    flags = comparison.add_items([{"file": data}] * as_item, 0, 0)
    return comparison.finish(), flags


def test_an_item_that_holds_a_pdf_is_compared_by_what_it_says():
    first, _ = fetch(None, pdf([showing("Oak")]), as_item=True)
    assert fetch(first.version, pdf([showing("Oak")], year=2025), as_item=True)[1] == [False]
    assert fetch(first.version, pdf([showing("Elm")]), as_item=True)[1] == [True]


@pytest.mark.parametrize("as_item", [False, True])
def test_a_version_that_holds_a_pdf_as_bytes_matches_the_same_bytes(as_item):
    data = pdf([showing("Oak")])
    as_bytes = Comparison(Detection("body"), None)
    as_bytes.add_body(Body(data, "application/pdf"))
    as_bytes.add_items([{"file": data}] * as_item, 0, 0)
    stored = Version.unpack(as_bytes.finish().version)
    stored = stored._replace(
        settings=Detection().digest, content=None if as_item else stored.content
    )
    verdict, flags = fetch(stored.pack(), data, as_item=as_item)
    assert (verdict.changed, any(flags)) == (False, False)
