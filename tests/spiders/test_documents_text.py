"""What DocumentSpider makes of one page or PDF, and of its own attributes."""

import re
from contextlib import closing
from io import BytesIO
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pypdf import PdfReader, PdfWriter
from scrapy.settings import Settings

from scrapy_fedfresh.spiders import DocumentSpider
from scrapy_fedfresh.spiders.documents.child import read
from scrapy_fedfresh.spiders.documents.cuts import split
from scrapy_fedfresh.spiders.documents.document import Job
from scrapy_fedfresh.spiders.documents.reader import Reader, ReadingStoppedError
from scrapy_fedfresh.spiders.documents.scope import Scope
from tests.change.pdfs import pdf

# trafilatura imports a part of urllib3 that warns of what is not installed.
pytestmark = pytest.mark.filterwarnings("ignore:SOCKS support")

URL = "http://site.test/post/"
PROSE = "The amber kettle holds the woven basket after rain, and the gate steadies the oar. " * 4


def job(html, **options):
    return Job(URL, html.encode(), False, 1000, 60, **options)


def texts(html, **options):
    document = read(job(html, **options))
    assert document.fault is None
    return {section.id: section.text for section in document.sections}


def paragraphs(random, count):
    return [" ".join(f"w{random.randrange(9999)}" for _ in range(30)) + "." for _ in range(count)]


def test_code_tables_and_lists_become_markdown():
    html = """<main><h2>4.2. Set up<a href="#set-up">¶</a></h2>
        <table><tr><td class="linenos"><pre>1</pre></td><td><pre><code class="language-sh"
        ><span># not a heading</span>\n\n  ```</code></pre></td></tr></table>
        <table><tr><th>Name</th></tr><tr><td>max_size</td></tr></table>
        <ol><li>One<ul><li><a href="/two">Two</a></li></ul></li></ol></main>"""
    blocks = ["## 4.2. Set up", "````sh\n# not a heading\n\n  ```\n````"]
    blocks += ["| Name |\n| --- |\n| max_size |", "1. One\n   - Two"]
    assert texts(html) == {"set-up": "\n\n".join(blocks)}


@pytest.mark.parametrize(
    "theme",
    [
        "<header><h1>Site</h1></header><main><nav>Up</nav>{title}{text}<footer>Foot</footer></main>",
        "<main>{title}<p>By Ann</p><div class=entry-content>{text}</div><p>Filed under</p></main>",
        "<div class='has-sidebar with-toc'><div class=sidebar>Hello</div>{title}{text}</div>",
        "<form><article>{title}{text}</article><div class=comments><p>First!</p></div></form>",
        "<table><tr><td><a href=/>Home</a> Call us<td>{title}{text}</table><p>All rights kept",
    ],
)
def test_every_theme_gives_the_same_sections(theme):
    text = f"<p>{PROSE}</p><section id=cookies><h2>Cookies</h2><p>{PROSE}</p></section>"
    assert texts(theme.format(title="<h1>Kettles</h1>", text=text)) == {
        "top": f"# Kettles\n\n{PROSE.strip()}",
        "cookies": f"## Cookies\n\n{PROSE.strip()}",
    }


@pytest.mark.parametrize(
    "html",
    [
        "",
        "<script>render()</script><div id=app></div>",
        "<main><h1>Index</h1><ul><li><a href=/a>A</a> | <a href=/b>B</a></ul></main>",
        f"<main><h1>May</h1><article><h2><a href=/a>A</a></h2><p>{PROSE}</p></article></main>",
    ],
)
def test_menus_and_archives_have_no_text(html):
    assert texts(html) == {}


def test_a_post_whose_title_links_to_itself_is_no_teaser():
    assert texts(f"<main><article><h1><a href={URL}>A</a></h1>B</article>") == {"top": "# A\n\nB"}


def test_selectors_overrule_the_guess():
    html = "<main>No</main><div id=x>Yes <b>no</b></div>"
    assert texts(html, main_css="#x", drop_css="b") == {"top": "Yes"}


def test_text_under_many_unclosed_tags_is_kept():
    with closing(Reader()) as reader:
        [section] = reader.read(job("<main>" + "<div>a " * 1500)).sections[:1]
    assert section.text.startswith("a\n\na")


def test_repeated_headings_keep_their_ids_when_another_comes_first():
    old = "<h2>Get</h2><h3>Example</h3>a<h2>Put</h2><h3>Example</h3>b<h3>Note</h3>c<h3>Note</h3>d"
    before = texts(f"<main>{old}")
    after = texts(f"<main><h2>Ask</h2><h3>Example</h3>e{old}<h3>Note</h3>f")
    assert len(before) == 4
    assert before.items() < after.items()
    assert before["get/example"] == "## Get\n\n### Example\n\na"


def test_an_edit_to_a_long_section_changes_one_part():
    blocks = paragraphs(Random(0), 60)
    before = texts("<main><p>" + "<p>".join(blocks))
    assert len(before) > 10
    for block in blocks:
        after = texts("<main><p>" + "<p>".join(blocks).replace(block, block[:-2] + "x."))
        assert after.keys() == before.keys()
        assert len(after.items() - before.items()) == 1
    after = texts("<main><p>" + "<p>".join(paragraphs(Random(1), 1) + blocks))
    assert len(before.items() - after.items()) <= 1


@pytest.mark.parametrize(("head", "foot"), [("```py\n", "\n```"), ("| a |\n| --- |\n", "")])
def test_each_part_of_long_code_or_a_long_table_is_whole(head, foot):
    rows = [f"| row {number} |" for number in range(200)]
    parts = split(head + "\n".join(rows) + foot, 200)
    assert all(x.startswith(head) and x.endswith(foot) and len(x) <= 200 for x in parts)
    assert re.findall(r"\| row \d+ \|", "".join(parts)) == rows


@settings(derandomize=True, deadline=None, max_examples=100)
@given(st.lists(st.sampled_from(["a", "b" * 70, " ", ". ", "\n", "\n\n", "\n```\n", "\n- ", ":"])))
def test_cuts_lose_no_letter_and_keep_to_the_limit(pieces):
    text = "".join(pieces * 3)
    parts = split(text, 100)
    assert all(0 < len(part) <= 100 for part in parts)
    assert re.findall(r"\w", "".join(parts)) == re.findall(r"\w", text)


def test_a_pdf_is_parted_by_its_outline_and_loses_its_page_numbers():
    def lines(*texts):
        return b"BT /F1 9 Tf 12 TL 9 700 Td " + b"".join(b"(%s)' " % x for x in texts) + b"ET"

    pages = [lines(b"Preface", b"Oak", b"1"), lines(b"1.1 Use", b"Elm", b"2")]
    writer = PdfWriter(clone_from=PdfReader(BytesIO(pdf([*pages, lines(b"Ash", b"Yew", b"3")]))))
    writer.add_outline_item(title="Use", page_number=1)
    writer.add_metadata({"/Title": "Trees"})
    document = read(Job(URL, writer.write(BytesIO())[1].getvalue(), True, 1000, 60))
    assert [(x.id, x.heading, x.text) for x in document.sections] == [
        ("top", "Trees", "Preface\nOak"),
        ("use", "Use", "# Use\n\nElm\nAsh\nYew"),
    ]


def test_a_huge_page_is_refused():
    assert read(job("a" * 9 * 2**20)).fault == "it is over 8 MiB"


def test_the_reader_goes_on_after_a_page_that_it_had_to_stop():
    slow = job("<main><ol>" + "<li>a" * 100_000)
    slow.max_cpu_s = 0.01
    with closing(Reader()) as reader:
        with pytest.raises(ReadingStoppedError, match="of CPU time"):
            reader.read(slow)
        assert reader.read(job("<main>Oak")).sections[0].text == "Oak"


@pytest.mark.parametrize(
    ("asked", "answered", "inside", "outside"),
    [
        ("a/docs/x.html", "a/docs/x.html", "a/docs/y", "a/docs/../y"),
        ("a/docs", "a/docs/intro/", "a/docs/y", "a/y"),
        ("a/docs/", "www.a/docs/en/", "www.a/docs/y", "www.a/docs2/"),
        ("a/old", "b/new/x", "b/new/y", "a/y"),
        ("a/wiki/Main_Page", "a/wiki/Main_Page", "a/wiki/Y", "a:81/wiki/Y"),
    ],
)
def test_a_start_url_gives_a_folder(asked, answered, inside, outside):
    scope = Scope([f"https://{asked}"])
    scope.add_start(f"https://{asked}", f"https://{answered}")
    assert scope.find(f"http://{inside}#part") == f"https://{inside}"
    assert scope.find(f"https://{outside}") is None


def test_the_key_gives_way_to_the_users():
    default, own = Settings(), Settings({"FEDFRESH_ITEM_KEY": ["text"]})
    for each in (default, own):
        DocumentSpider.update_settings(each)
    assert default["FEDFRESH_ITEM_KEY"] == ["url", "section"]
    assert own["FEDFRESH_ITEM_KEY"] == ["text"]
