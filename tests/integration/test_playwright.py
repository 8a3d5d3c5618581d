"""The real scrapy-playwright, with the ``chromium`` on PATH."""

import shutil

import pytest

from tests.harness.shop import offer

pytestmark = pytest.mark.crawl

HANDLER = "scrapy_playwright.handler.ScrapyPlaywrightDownloadHandler"
ONLY_LOOPBACK = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--no-first-run",
    "--no-proxy-server",
]
SPIDER = """
from scrapy_playwright.page import PageMethod

class Shop(Base):
    def parse(self, response):
        meta = {"playwright": True}
        if self.settings.getbool("WAITS"):
            wait = PageMethod("wait_for_selector", ".price", state="attached")
            meta["playwright_page_methods"] = [wait]
        yield from response.follow_all(css="a", callback=self.parse_product, meta=meta)

    def parse_product(self, response):
        yield product(response)
"""
# The price arrives before the page has loaded, or only some time after it.
AT_ONCE = '<h1>{path}</h1><script src="{path}.js"></script>'
LATER = """<h1>{path}</h1><script>
setTimeout(() => document.body.append(
    Object.assign(document.createElement("script"), {{src: "{path}.js"}})), 300)
</script>"""


@pytest.fixture(autouse=True)
def browser(project):
    chromium = shutil.which("chromium")
    assert chromium, "There is no chromium on PATH. Run the tests through scripts/with-chromium."
    project.settings |= {
        "DOWNLOAD_HANDLERS": {"http": HANDLER, "https": HANDLER},
        "PLAYWRIGHT_LAUNCH_OPTIONS": {"executable_path": chromium, "args": ONLY_LOOPBACK},
    }


def set_price(site, path, price):
    script = f"document.body.insertAdjacentHTML('beforeend', '<p class=price>{price}</p>')"
    site.page(f"{path}.js", script, content_type="text/javascript")


def serve(site, shell):
    site.links("/", ["/a", "/b"])
    for path in ("/a", "/b"):
        site.page(path, shell.format(path=path), etag=True)
        set_price(site, path, 1)


def test_a_rendered_page_whose_shell_has_an_etag_gives_its_new_price(site, project):
    serve(site, AT_ONCE)
    assert project.crawl(SPIDER).items == [offer("/a", 1), offer("/b", 1)]
    set_price(site, "/a", 2)
    run = project.crawl(SPIDER)
    assert run.items == [offer("/a", 2)]
    assert not run.visit("/a").conditional


def test_a_request_with_a_page_method_is_scheduled_as_a_page(site, project):
    serve(site, LATER)
    project.settings = {k: v for k, v in project.settings.items() if "FEDFRESH" not in k}
    project.settings["WAITS"] = True
    assert project.crawl(SPIDER).items == [offer("/a", 1), offer("/b", 1)]
    set_price(site, "/a", 2)
    project.command("refresh", "shop", f"{site.url}/a")
    run = project.crawl(SPIDER)
    assert run.items == [offer("/a", 2)]
    assert "/" in run.paths
    assert "/b" not in run.paths
    assert "Checked    3 pages" in project.command("verify", "shop").stdout
