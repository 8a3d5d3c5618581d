"""FormSpider on real site software, against asking the most frequent English words in order.

    python -m benchmarks.forms [--sites wordpress mediawiki oscar]

It needs what scripts/real-sites needs, and the wordfreq package. Queries and pages are counted in
the log of the nginx before the site. The baseline has FormSpider's own reading of forms, results
and pagination, so only the choice of queries differs.

None of those sites caps its results, so a search engine in memory that does is asked too.
"""

import argparse
import ast
import os
import re
import sys
import sysconfig
from collections import defaultdict
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from urllib.parse import parse_qs, unquote, urlsplit

from wordfreq import top_n_list

from benchmarks.real_sites import front
from benchmarks.real_sites.clock import CRAWL_HOUR, EDIT_HOUR, Clock
from benchmarks.real_sites.crawls import OFFLINE, SETTINGS
from benchmarks.real_sites.install import ROOT
from benchmarks.real_sites.processes import BenchmarkError, free_port, run_logged
from benchmarks.real_sites.prose import slug
from benchmarks.real_sites.rows import read_feed, read_mirror
from benchmarks.real_sites.sites import SITES
from scrapy_fedfresh.spiders.forms import FormSpider
from scrapy_fedfresh.spiders.forms.queries import History, Planner, Query
from scrapy_fedfresh.spiders.forms.results import NONSENSE
from scrapy_fedfresh.spiders.forms.words import words

#: The name of each site's search box.
BOXES = {"wordpress": "s", "mediawiki": "search", "oscar": "q"}
GOAL = 0.95
BASELINE_WORDS = 5000
ADDON = {
    "ADDONS": {"scrapy_fedfresh.Addon": 300},
    "FEDFRESH_ITEM_KEY": ["url"],
    "FEDFRESH_MIRROR": "sqlite:///mirror.db",
}


class Forms(FormSpider):
    name = "forms"
    start_urls = [os.environ.get("SITE_URL", "")]

    def _found(self, urls):
        """Log how many queries it took to find each page, less the nonsense word."""
        for url in urls:
            queries = self.crawler.stats.get_value("formspider/queries") - 1
            self.logger.info("Query %d found %s", queries, url)
        return super()._found(urls)


class FrequentWords(Forms):
    name = "frequent_words"

    def _open_search(self, key, frame):
        self._searches[key].planner._plan = self._frequent_words()
        return super()._open_search(key, frame)

    def _frequent_words(self):
        wanted = set(Path("../pages.txt").read_text().split())
        for word in top_n_list("en", BASELINE_WORDS):
            if len(wanted & set(map(page_name, self._memory.pages))) < GOAL * len(wanted):
                yield Query(word)


def page_name(url):
    """Return the slug of the page's title, which all three sites have in their URLs."""
    last = unquote(urlsplit(url).path).strip("/").rpartition("/")[2]
    return re.sub(r"_\d+$", "", last).replace("_", "-").lower()


def listed_pages(site):
    if site.name == "oscar":
        products = site._catalogue.products
        return {slug(each.title) for each in products if each.is_public and each.category}
    return {slug(article.title) for article in site._articles.live}


def crawl(site, nginx, spider, settings):
    """Run the spider in the project of that name, and describe the run."""
    folder = site.folder / spider
    folder.mkdir(exist_ok=True)
    settings = SETTINGS | {"SPIDER_MODULES": ["benchmarks.forms"]} | settings
    (folder / "scrapy.cfg").write_text("[settings]\ndefault = project\n")
    (folder / "project.py").write_text("".join(f"{k} = {v!r}\n" for k, v in settings.items()))
    wanted = listed_pages(site)
    (site.folder / "pages.txt").write_text("\n".join(wanted))
    environment = {"PYTHONPATH": str(ROOT), "SITE_URL": f"{site.url}/", **OFFLINE}
    command = [sys.executable, "-m", "scrapy", "crawl", spider]
    log = folder / f"{len(list(folder.glob('*.log')))}.log"
    if run_logged(command, environment | site.clock.for_commands, folder=folder, log=log):
        raise BenchmarkError(f"{spider} failed:\n{log.read_text()[-3000:]}")

    if "ADDONS" in settings:
        rows = read_mirror(folder / "mirror.db", spider)
    else:
        rows = read_feed(folder / "items.jsonl")
    reached = {page_name(row["url"]) for row in rows}
    finds = re.findall(r"Query (\d+) found (\S+)", log.read_text())
    first_finds = {page_name(url): int(number) for number, url in reversed(finds)}
    numbers = sorted(number for name, number in first_finds.items() if name in wanted)
    to_goal = next((n for i, n in enumerate(numbers, 1) if i >= GOAL * len(wanted)), "never")

    hits = nginx.take_hits()
    queries, others = set(), set()
    expected = {"/", "/robots.txt", *(urlsplit(url).path for _, url in finds)}
    for hit in hits:
        url = urlsplit(hit.path)
        if asked := parse_qs(url.query, keep_blank_values=True).get(BOXES[site.name]):
            queries.update(asked)
        elif url.query or url.path not in expected:
            others.add(url.path)
    return (
        f"{len(reached & wanted)} of {len(wanted)} pages, and {sorted(reached - wanted)}; "
        f"queries to {GOAL:.0%}: {to_goal}; in all: {len(queries - {NONSENSE})}; "
        f"requests: {len(hits)}; neither search nor result: {sorted(others)}"
    )


def measure(name, folder):
    folder.mkdir()
    clock, port = Clock(folder), free_port()
    site = SITES[name](folder, port, clock, seed=0)
    site.restore()
    with site.serve() as backend, front.serve(folder / "nginx", port, backend, clock) as nginx:

        def report(label, spider, settings):
            print(f"{name}, {label}: {crawl(site, nginx, spider, settings)}", flush=True)

        clock.set(0, CRAWL_HOUR)
        clock.wait_for_servers()
        report("first run", "forms", ADDON)
        report("frequent words", "frequent_words", {"FEEDS": {"items.jsonl": {"format": "jl"}}})
        clock.set(1, EDIT_HOUR)
        site.edit(1)
        clock.set(1, CRAWL_HOUR)
        clock.wait_for_servers()
        report("next day", "forms", ADDON)


def docstrings():
    """Return real English texts: the standard library's docstrings of over 50 words."""
    files = Path(sysconfig.get_path("stdlib")).glob("*.py")
    nodes = (node for file in files for node in ast.walk(ast.parse(file.read_bytes())))
    kinds = ast.Module | ast.ClassDef | ast.FunctionDef
    texts = {ast.get_docstring(node) or "" for node in nodes if isinstance(node, kinds)}
    return sorted(text for text in texts if len(text.split()) > 50)


def measure_capped(texts, is_ranked, cap=20):
    index = defaultdict(list)
    for text in texts:
        for word in set(words(text)):
            index[word].append(text)
    if is_ranked:
        for word, matches in index.items():
            matches.sort(key=lambda text: -text.lower().count(word) / len(text))

    found, baseline = set(), []
    # The engine ignores words of under three letters, so the baseline is spared them.
    for word in words(" ".join(top_n_list("en", BASELINE_WORDS))):
        found.update(index[word][:cap])
        baseline.append(len(found))

    planner = Planner(History(), {}, takes_words=True, patience=FormSpider.patience, probes=1)
    planner.vocabulary.hint(["the"])
    found, ours = set(), []
    while query := planner.next_query():
        results = index[query.word][:cap]
        planner.add_results(query, results)
        planner.finish(query)
        for text in results:
            planner.vocabulary.learn_page(text, [text])
        found.update(results)
        ours.append(len(found))

    def to_goal(counts):
        return next((n for n, count in enumerate(counts, 1) if count >= GOAL * len(texts)), "never")

    return (
        f"{len(found)} of {len(texts)} pages; queries to {GOAL:.0%}: {to_goal(ours)}; "
        f"in all: {len(ours)}; kept: {len(planner.history().cover)}; "
        f"frequent words to {GOAL:.0%}: {to_goal(baseline)}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sites", nargs="*", choices=BOXES, default=list(BOXES))
    parser.add_argument("--keep", type=Path, metavar="DIR", help="leave logs and states here")
    options = parser.parse_args()
    with TemporaryDirectory("-forms") as temporary:
        folder = (options.keep or Path(temporary)).resolve()
        folder.mkdir(exist_ok=True)
        for name in options.sites:
            measure(name, folder / name)
    texts = Random(0).sample(docstrings(), 400)
    print(f"capped, in a fixed order: {measure_capped(texts, is_ranked=False)}")
    print(f"capped, by relevance: {measure_capped(texts, is_ranked=True)}")


if __name__ == "__main__":
    main()
