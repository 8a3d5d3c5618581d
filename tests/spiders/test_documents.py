"""DocumentSpider's crawls."""

import json

import pytest

from tests.change.pdfs import pdf, showing

pytestmark = pytest.mark.crawl

DOCS = """
from scrapy_fedfresh import spiders

class Docs(spiders.DocumentSpider):
    name = "shop"
    start_urls = [SITE + "/docs"]
"""


def page(text, *links, head=""):
    menu = "".join(f'<a href="{link}">Next</a>' for link in links)
    return f"<head>{head}</head><nav>{menu}</nav><main><h1>Manual</h1><p>{text}</p></main>"


def canonical(url):
    return f'<link rel="canonical" href="{url}">'


def sitemap(site, *paths):
    entries = "".join(f"<url><loc>{site.url}{path}</loc></url>" for path in paths)
    return f"<urlset>{entries}</urlset>"


def keys(site, items):
    return sorted(f"{x['url'].removeprefix(site.url)}#{x['section']}" for x in items)


def exported(project, site):
    project.command("export", "shop", "-o", "items.jsonl")
    lines = (project.path / "items.jsonl").read_text().splitlines()
    return keys(site, map(json.loads, lines))


def test_a_stock_crawl_keeps_to_its_folder_and_obeys_the_site(site, project):
    indexed = ["a", "loop-1", "loop-2", "dead", "mirror", "nofollow", "others"]
    fetched = ["copy", "noindex", "header", "empty", "away", "blob", "broken.pdf", "manual.pdf"]
    spared = [
        "/blog/",
        "../docs2/",
        "index.html",
        "private",
        "a?action=edit",
        "Special:Log",
        "a.zip",
    ]
    site.page("/robots.txt", f"User-agent: *\nDisallow: /docs/private\nSitemap: {site.url}/map.xml")
    site.page("/map.xml", sitemap(site, "/docs/orphan", "/blog/"), content_type="text/xml")
    site.redirect("/docs", "/docs/")
    site.page("/docs/", page("Home", *indexed, *fetched, *spared, "http://[bad"))
    for name in ("a", "orphan", "behind-noindex"):
        site.page(f"/docs/{name}", page(name, "./"))
    for name, target in {"copy": "a", "loop-1": "loop-2", "loop-2": "loop-1", "dead": "x"}.items():
        site.page(f"/docs/{name}", page(name, head=canonical(target)))
    site.page("/docs/mirror", page("Mirror", head=canonical("/blog/")))
    site.page(
        "/docs/noindex", page("No", "behind-noindex", head="<meta name=Robots content=NOINDEX>")
    )
    site.page("/docs/nofollow", page("Yes", "hidden", head="<meta name=robots content=nofollow>"))
    site.page("/docs/header", page("No", "hidden"), headers={"X-Robots-Tag": "none"})
    site.page("/docs/others", page("Yes"), headers={"X-Robots-Tag": "otherbot: noindex"})
    site.page("/docs/empty", page("", "a"))
    site.redirect("/docs/away", "/elsewhere")
    site.page("/elsewhere", page("Elsewhere"))
    site.page("/docs/blob", b"\0\1", content_type="application/octet-stream")
    site.page("/docs/broken.pdf", b"%PDF-1.4 and no more", content_type="application/pdf")
    site.page("/docs/manual.pdf", pdf([showing("Oak")]), content_type="application/pdf")

    run = project.stock(DOCS)

    expected = ["", *indexed, "orphan", "behind-noindex", "manual.pdf"]
    assert keys(site, run.items) == sorted(f"/docs/{name}#top" for name in expected)
    assert {
        "url": f"{site.url}/docs/a",
        "section": "top",
        "title": "Manual",
        "heading": "Manual",
        "text": "# Manual\n\na",
    } in run.items
    allowed = {f"/docs/{name}" for name in (*expected, *fetched, "x")}
    assert set(run.paths) - allowed == {"/docs", "/robots.txt", "/map.xml", "/elsewhere"}
    counts = {"read": 11, "no_text": 1, "noindex": 2, "not_canonical": 1}
    counts |= {"outside": 1, "other_type": 1, "unreadable": 1}
    stats = {name: count for name, count in run.stats.items() if name.startswith("documents/")}
    assert stats == {f"documents/{name}": count for name, count in counts.items()}


@pytest.mark.parametrize("whole", [pytest.param(True, marks=pytest.mark.core), False])
def test_later_runs_emit_only_the_edited_section(site, project, whole):
    project.settings |= {"FEDFRESH_WHOLE_RUN": whole, "ROBOTSTXT_OBEY": whole}
    site.redirect("/docs", "/manual/start.html")
    site.page("/manual/start.html", page("Home", "start.html", "a"), etag=True)
    site.page("/manual/sitemap.xml", sitemap(site, "/manual/b"), content_type="text/xml")
    site.page("/manual/a", page("One<h2>Use</h2>Two", "start.html"), etag=True)
    site.page("/manual/b", page("Orphan"), etag=True)
    everything = ["/manual/a#top", "/manual/a#use", "/manual/b#top", "/manual/start.html#top"]
    assert keys(site, project.crawl(DOCS).items) == everything

    site.page("/manual/a", page("One<h2>Use</h2>Three", "start.html"), etag=True)
    run = project.crawl(DOCS)
    assert keys(site, run.items) == ["/manual/a#use"]
    assert run.visit("/manual/b").status == 304
    assert exported(project, site) == everything


def test_pages_of_several_sections_that_lead_on_are_no_lists(site, project):
    project.settings = {"FEDFRESH_MIN_INTERVAL": 0, "FEDFRESH_TARGET": 0.01}
    chapters = [f"/docs/{number}" for number in range(20)]
    site.redirect("/docs", "/docs/")
    site.page("/docs/", page("Home", chapters[0]))
    for path, following in zip(chapters, [*chapters[1:], "/docs/"], strict=True):
        site.page(path, page(f"About {path}<h2>Use</h2>More of {path}", following))

    def refetched(settings):
        project.crawl(DOCS, settings)
        return len(set(project.crawl(DOCS, settings).paths) & set(chapters))

    assert refetched({}) < 10
    assert refetched({"FEDFRESH_SECTIONS": False, "FEDFRESH_STATE": "lists"}) == 20


def test_a_file_that_takes_too_long_keeps_its_items(site, project):
    project.settings["FEDFRESH_STATE"] = "docs"
    site.page("/docs", page("Home", "/a.pdf"))
    site.page("/a.pdf", pdf([showing("Oak")]), content_type="application/pdf")
    project.crawl(DOCS)
    site.page("/a.pdf", pdf([showing("Elm") * 100_000]), content_type="application/pdf")
    for days in (1, 10):
        project.days_ahead = days
        run = project.crawl(DOCS, args=["-a", "max_pdf_cpu_s=0.01"], errors=True)
        assert run.stats["documents/stopped"] == 1
        assert "a.pdf was not read: it took over 0.01 s of CPU time" in run.log
    assert exported(project, site) == ["/a.pdf#top", "/docs#top"]


@pytest.mark.core
def test_a_bad_argument_stops_the_crawl_with_one_message(project):
    run = project.crawl(DOCS, args=["-a", "start_urls=example"], fails=True)
    [message] = run.lines("ERROR|CRITICAL")
    assert "start_urls needs" in message
    assert "Traceback" not in run.log
    assert not project.state_dir.exists()
    assert run.hits == []
