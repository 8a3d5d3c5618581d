"""The manual's examples run, its links resolve, and its lists match the code."""

import argparse
import ast
import json
import re
import shlex
import subprocess
import sys
from dataclasses import fields
from pathlib import Path
from textwrap import indent
from urllib.parse import unquote

import pytest
from scrapy.settings import Settings

import scrapy_fedfresh
from scrapy_fedfresh.commands import VERBS, Command
from scrapy_fedfresh.federation.events import Stats
from scrapy_fedfresh.graph.pages import Outcome
from scrapy_fedfresh.settings.table import SETTINGS
from scrapy_fedfresh.storage.notices import NoticeTally
from tests.harness.dataset import KEY
from tests.harness.manual import README, ROOT, TUTORIAL, blocks, prose
from tests.harness.project import SETTINGS as PROJECT_SETTINGS
from tests.harness.redis_failures import watch
from tests.harness.redis_server import free_port
from tests.harness.shop import SHOP, product_html
from tests.harness.site import Reply

# test_tutorial.py runs the other two pages.
MANUAL = sorted({*ROOT.glob("docs/**/*.md")} - {TUTORIAL})
# Only the links and names in the example's README are checked: test_example.py runs its spiders.
PAGES = [README, TUTORIAL, *MANUAL, ROOT / "CHANGELOG.md", ROOT / "example_project/README.md"]
SOURCE = "\n".join(map(Path.read_text, Path(scrapy_fedfresh.__file__).parent.rglob("*.py")))

# Every block is run, unless one of these rules covers it.
SHOWN_ONLY = {
    "text": "output",
    "csv": "an input file",
    "sql": "a query of the user's",
    "json": "output, which is only parsed",
}
PARSED_ONLY = {
    r"scrapy fedfresh (replay|simulate) ": "takes minutes",
    r"scrapy fedfresh sync ": "needs other members",
    r"python (-m )?benchmarks[/.]": "takes minutes, and may need data that is not shipped",
}
LEFT_ALONE = {
    r"pip install ": "needs a registry",
    r"scripts/(demo|test)\b": "makes a virtual environment; test_example.py runs the demo",
    r"scripts/real-sites ": "installs site software; tests/real_sites runs it",
}
# Commands that read the dataset, so that their page's crawls need a key.
READS_ITEMS = {r"scrapy fedfresh (export|history|changes .*--items) "}

# Runs a script or a module up to the point where it has parsed its arguments.
STOP_AFTER_PARSING = """
import argparse, os, runpy, sys
parse = argparse.ArgumentParser.parse_args
argparse.ArgumentParser.parse_args = lambda *args: sys.exit(print("parsed", parse(*args)))
del sys.argv[0]
if sys.argv[0] == "-m":
    del sys.argv[0]
    runpy.run_module(sys.argv[0], run_name="__main__")
else:
    sys.path.insert(0, os.path.dirname(sys.argv[0]))
    runpy.run_path(sys.argv[0], run_name="__main__")
"""


def covered(words, rules):
    return any(re.match(pattern, " ".join(words) + " ") for pattern in rules)


def commands_to_run(page):
    commands = (words for block in blocks(page) for words in block.commands)
    return [words for words in commands if not covered(words, PARSED_ONLY | LEFT_ALONE)]


def name(page):
    return str(page.relative_to(ROOT))


BLOCKS = [block for page in MANUAL for block in blocks(page)]
COMMANDS_TO_PARSE = sorted(
    {shlex.join(words) for b in BLOCKS for words in b.commands if covered(words, PARSED_ONLY)}
)


class Sandbox:
    """A project with the site, the Redis and the files that the examples speak of."""

    def __init__(self, project, redis_server, make_redis_server):
        self._make_redis_server = make_redis_server
        self.project, self.redis_server = project, redis_server
        site = project.site
        project.settings = redis_server.settings
        project.write_spider(SHOP)
        products = ["/product/7", "/product/7?colour=red", "/sale/1", "/archive/1"]
        site.shop(dict.fromkeys(products, 1))
        cards = (f'<p class="card"><a href="{path}">Solar</a></p>' for path in products)
        site.page("/", f"<main>{''.join(cards)}</main>")
        site.product("/product/8", 1)
        site.page("/hook")
        site.page("/panels", "<p>Solar panels</p>")
        site.page("/robots.txt", f"Sitemap: {site.url}/news.rss", content_type="text/plain")
        feed = f"<rss><channel><item><link>{site.url}/sale/1</link></item></channel></rss>"
        site.page("/news.rss", feed, content_type="application/rss+xml")
        (project.path / "urls.csv").write_text(f"url,importance\n{site.url}/product/9,2\n")
        (project.path / "examples").mkdir()
        (project.path / "examples/inverters.html").write_text(product_html("Solar inverter", 1))

    def localise(self, text):
        site_url, redis_url = self.project.site.url, self.redis_server.url
        text = re.sub(r"https?://(\w+\.)*example(\.com)?(?![\w.])", site_url, text)
        text = text.replace("redis://localhost:6379", redis_url)
        if '"sentinels"' in text:
            sentinel = watch(self._make_redis_server(sentinel=True), self.redis_server)
            text = re.sub(r"[\w.-]+:26379", f"127.0.0.1:{sentinel.port}", text)
        local = (site_url, redis_url, "sqlite:///")
        for url in re.findall(r"\w+://[^\s\"']+", text):
            assert url.startswith(local), f"{url} is not an example's address"
        text = re.sub(r"(?<=METRICS_PORT=)\d+", lambda _: str(free_port()), text)
        return text.replace("/var/lib/shop", str(self.project.state_dir))

    def run(self, words):
        program, *arguments = map(self.localise, words)
        if program == "redis-cli":
            self.redis_server.client.execute_command(*arguments)
            return
        assert program == "scrapy", f"There is no rule for `{shlex.join(words)}`"
        assert not {"|", "&", "&&", ";", "<"} & set(words), f"No shell runs `{shlex.join(words)}`"
        target = None
        if arguments[-2:-1] in ([">"], [">>"]):
            *arguments, _, target = arguments
        run = self.project.scrapy(*arguments)
        if "--follow" in arguments:
            run.wait_until(lambda: run.stdout).kill()
        else:
            self.finish(run, continuous="FEDFRESH_MODE=continuous" in arguments)
        if target:
            (self.project.path / target).write_text(run.stdout)

    def finish(self, run, *, continuous):
        if continuous:
            return run.wait_until(lambda: run.lines("INFO", "^Spider opened")).stop()
        return run.wait()


@pytest.fixture
def sandbox(project, redis_server, make_redis_server):
    return Sandbox(project, redis_server, make_redis_server)


@pytest.mark.parametrize("block", BLOCKS, ids=str)
def test_every_block_is_run_or_has_a_rule(block):
    known = block.python or block.commands or block.language in SHOWN_ONLY
    assert known, f"There is no rule for a block marked {block.language!r}"
    if block.language == "json":
        assert json.loads(block.text)


@pytest.mark.crawl
@pytest.mark.parametrize("block", [block for block in BLOCKS if block.python], ids=str)
def test_a_crawl_works_with_each_python_example(block, site, project, sandbox):
    """A block holds a spider, callbacks of one, extensions, or else settings."""
    source, spider, settings = sandbox.localise(block.python), SHOP, {}
    statements = ast.parse(source).body
    classes = [node.name for node in statements if isinstance(node, ast.ClassDef)]
    if names := re.findall(r'^    name = "(\w+)"$', source, re.MULTILINE):
        site.page("/manual/", "<main><h1>Setting up</h1><p>Run the installer.</p></main>")
        site.page("/", '<form action="/search" role="search"><input type="search" name="q"></form>')
        site.route(
            "/search", lambda hit: Reply('<a href="/sale/1">Sale</a>' * hit.path.endswith("="))
        )
        spider = source.replace(f'name = "{names[0]}"', 'name = "shop"')
        classes = []
    elif all(isinstance(node, ast.FunctionDef) for node in statements):
        spider += f"\n    def parse_product(self, r): yield product(r)\n{indent(source, '    ')}"
    elif classes:
        spider += source
        extensions = {f"shop_spider.{name}": 0 for name in classes}
        settings["EXTENSIONS"] = PROJECT_SETTINGS["EXTENSIONS"] | extensions
    else:
        exec(source, {}, settings)
        settings = {name: value for name, value in settings.items() if name.isupper()}
        assert settings, "There is no rule for this block"
    if roster := settings.get("FEDFRESH_ROSTER"):
        sandbox.run(["scrapy", "fedfresh", "keygen", ">", roster])
    project.settings |= settings

    run = project.start(spider)
    run.wait_until(lambda: run.items)
    sandbox.finish(run, continuous=settings.get("FEDFRESH_MODE") == "continuous")
    assert run.summary
    if classes:  # their handlers must get signals to handle
        site.product("/product/7", 2)
        site.page("/sale/1", status=410)
        assert project.crawl(spider, {"FEDFRESH_FULL": True}).fetches["gone"] == 1


@pytest.mark.crawl
@pytest.mark.parametrize("page", list(filter(commands_to_run, MANUAL)), ids=name)
def test_the_commands_of_a_page_succeed_in_order(page, project, sandbox):
    commands = commands_to_run(page)
    if any(covered(words, READS_ITEMS) for words in commands):
        project.settings |= KEY
    if commands[0][:2] == ["scrapy", "fedfresh"]:
        project.crawl(SHOP)
    for words in commands:
        sandbox.run(words)


@pytest.mark.parametrize("line", COMMANDS_TO_PARSE)
def test_a_command_that_is_not_run_is_accepted_by_its_parser(line):
    program, *arguments = shlex.split(line)
    if program == "scrapy":
        command, parser = Command(), argparse.ArgumentParser()
        command.settings = Settings()
        command.add_options(parser)
        assert parser.parse_args(arguments[1:]).verb == arguments[1]
    else:
        command = [sys.executable, "-c", STOP_AFTER_PARSING, *arguments]
        result = subprocess.run(
            command, cwd=ROOT, capture_output=True, text=True, timeout=60, check=False
        )
        assert result.stdout.startswith("parsed"), result.stderr


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_every_relative_link_resolves(page):
    def resolves(link):
        path, _, anchor = unquote(link).partition("#")
        target = page.parent / path if path else page
        return target.exists() and (not anchor or anchor in anchors(target))

    text = re.sub(r"`[^`]*`", "", prose(page))
    links = re.findall(r'(?:\]\(|(?:src|href)=")(?!\w+:)([^)"\s]+)', text)
    assert [link for link in links if not resolves(link)] == []


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_every_verb_and_setting_that_the_text_names_exists(page):
    assert set(re.findall(r"`scrapy fedfresh ([a-z][a-z-]*)", prose(page))) <= set(VERBS)
    assert set(re.findall(r"\bFEDFRESH_[A-Z_]*[A-Z]\b", prose(page))) <= set(SETTINGS)


def test_every_page_is_in_the_index_of_its_part():
    for page in MANUAL:
        index = page.parent / "README.md"
        if index == page or not index.exists():
            index = README
        assert f"]({page.relative_to(index.parent)}" in prose(index)


def test_all_but_the_reference_and_the_measurements_fit_in_ten_thousand_words():
    pages = [README, *ROOT.glob("docs/*.md"), *ROOT.glob("docs/guides/*.md")]
    assert sum(len(page.read_text().split()) for page in pages) <= 10_000


def test_every_verb_has_a_section():
    headings = re.findall(r"^## (.*)", prose(ROOT / "docs/reference/commands.md"), re.MULTILINE)
    assert set(VERBS) <= set(re.findall(r"[\w-]+", " ".join(headings)))


def listed(heading):
    section = prose(ROOT / "docs/reference/api.md").split(f"## {heading}\n")[1].split("\n## ")[0]
    return sorted(re.findall(r"^\| `([^`]+)` \|", section, re.MULTILINE))


def test_the_reference_lists_exactly_the_stats_in_the_source():
    # What fills the names that are built at run time. Capitals stand for a list on another page.
    families = {
        "fedfresh/fetches/": [outcome.name.lower() for outcome in Outcome],
        "fedfresh/federation/": [field.name for field in fields(Stats)],
        "fedfresh/notices/": [
            name.replace("dropped", "dropped/CAUSE") for name in NoticeTally.__struct_fields__
        ],
        "fedfresh/hints/problems/": ["CAUSE"],
        "fedfresh/left_out/": ["REASON"],
    }
    stats = set()
    for stat in re.findall(r"[\"'](fedfresh/[\w/]*)", SOURCE):
        family = stat[: stat.rindex("/") + 1]
        stats |= {family + x for x in families.get(family, [stat.removeprefix(family)]) if x}
    assert listed("Stats") == sorted(stats)


def test_the_reference_lists_exactly_the_meta_keys_in_the_source():
    lines = "\n".join(line for line in SOURCE.splitlines() if "meta" in line.lower())
    quoted_or_keyword = r'(?<=")fedfresh\w*(?=")|\bfedfresh_\w+(?==)'
    assert listed("Meta keys") == sorted(set(re.findall(quoted_or_keyword, lines)))
