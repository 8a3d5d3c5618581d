"""Crawl a directory of HTML on loopback in each discovery order, and score the first fetches.

    python benchmarks/discovery.py /usr/share/doc/python3/html

The topics are chapters of Python's documentation, and a page is on one if the chapter's table of
contents leads to it. A topic is given as its keywords, as the words of a sentence that avoids
them, and as that sentence to a model, which is downloaded.
On another site, only PageRank is scored.
"""

import argparse
import multiprocessing
import os
import re
import sys
import tempfile
import threading
import time
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from statistics import mean, median
from typing import NamedTuple
from urllib.parse import unquote, urljoin

import lxml.html
import networkx
import scrapy
from scrapy.crawler import CrawlerProcess

SHARE = 0.2
START = "/index.html"
ORDERS = ("breadth", "depth", "popularity", "authority")
WAYS = ("keywords", "sentence", "model")
MODEL = "Xenova/all-MiniLM-L6-v2"
# Each chapter's keywords, and a sentence that has none of them and no word of the chapter's title.
# The package's constants were chosen on other chapters.
TOPICS = {
    "/library/netdata.html": (
        ["email", "mime", "json"],
        "Composing and decoding electronic letters, their attachments and their envelopes",
    ),
    "/library/tk.html": (
        ["graphical user interface", "tk"],
        "Building desktop apps that people operate by clicking on the screen",
    ),
    "/library/numeric.html": (
        ["mathematical", "numbers"],
        "Doing sums, trigonometry, averages and probability",
    ),
    "/library/debug.html": (
        ["debugging", "profiling"],
        "Finding out why a program crashes or runs slowly",
    ),
    "/library/archiving.html": (
        ["compression", "archive"],
        "Shrinking and bundling documents so that they take up less room",
    ),
}
STOP_WORDS = {
    "a",
    "and",
    "by",
    "on",
    "or",
    "out",
    "so",
    "that",
    "the",
    "their",
    "they",
    "up",
    "why",
}


class Score(NamedTuple):
    pagerank: float
    cpu_ms: float
    found: dict  # the share of each chapter


def read_site(root):
    """Return the links between the pages that the start leads to, and each page's contents."""
    links, contents, queue = networkx.DiGraph(), networkx.DiGraph(), [START]
    links.add_node(START)
    for page in queue:
        tree = lxml.html.parse(root / unquote(page[1:]))
        for target in targets(page, tree.xpath("//a/@href")):
            if target.endswith(".html") and (root / unquote(target[1:])).is_file():
                if target not in links:
                    queue.append(target)
                links.add_edge(page, target)
        listed = tree.xpath("//div[contains(@class, 'toctree-wrapper')]//a/@href")
        contents.add_edges_from((page, target) for target in targets(page, listed))
    return links, contents


def targets(page, hrefs):
    paths = (urljoin(page, href) for href in dict.fromkeys(h.partition("#")[0] for h in hrefs))
    return [path for path in dict.fromkeys(paths) if path != page and path.startswith("/")]


class Files(SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_request(self, *args):
        self.server.paths.append(self.path)


class Site(scrapy.Spider):
    name = "site"

    def parse(self, response):
        page = response.url.removeprefix(self.origin)
        for path in targets(page, response.selector.root.xpath("//a/@href")):
            if path in self.pages:
                yield scrapy.Request(self.origin + path)


def crawl(origin, pages, settings, cpu_ms):
    os.environ["no_proxy"] = "*"
    with tempfile.TemporaryDirectory() as directory:
        process = CrawlerProcess(
            {
                "ADDONS": {"scrapy_fedfresh.Addon": 300},
                "FEDFRESH_DIR": directory,
                "LOG_LEVEL": "ERROR",
                "COOKIES_ENABLED": False,
                "TELNETCONSOLE_ENABLED": False,
                "REMOTE_CONTROL_ENABLED": False,
                **settings,
            }
        )
        crawler, opened = process.create_crawler(Site), []

        def note_start():
            opened.append(time.process_time())

        crawler.signals.connect(note_start, scrapy.signals.spider_opened)
        process.crawl(crawler, origin=origin, pages=pages, start_urls=[origin + START])
        process.start()
    if crawler.stats.get_value("log_count/ERROR"):
        sys.exit(1)
    fetches = crawler.stats.get_value("response_received_count")
    cpu_ms.value = 1000 * (time.process_time() - opened[0]) / fetches


def first_fetches(server, pages, settings):
    """Crawl without a budget. Return the first paths that reach the server, and CPU per page.

    There are fewer paths if a topic has had every branch dropped.
    """
    count, origin = int(SHARE * len(pages)), f"http://127.0.0.1:{server.server_port}"
    server.paths = []
    context = multiprocessing.get_context("spawn")
    cpu_ms = context.Value("d")
    process = context.Process(
        target=crawl, args=(origin, pages, settings | {"CLOSESPIDER_PAGECOUNT": count}, cpu_ms)
    )
    process.start()
    process.join()
    if process.exitcode:
        sys.exit(f"A crawl failed after {len(server.paths)} fetches: {settings}")
    return set(server.paths[:count]), cpu_ms.value


def ways_to_state(chapter):
    """Return the settings for each way of giving a chapter as the topic."""
    keywords, sentence = TOPICS[chapter]
    # As one phrase, the sentence would match nothing.
    words = [word for word in re.findall(r"\w+", sentence.lower()) if word not in STOP_WORDS]
    return {
        "keywords": {"FEDFRESH_TOPIC": keywords},
        "sentence": {"FEDFRESH_TOPIC": words},
        "model": {"FEDFRESH_TOPIC": sentence, "FEDFRESH_TOPIC_MODEL": MODEL},
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("directory", type=Path)
    parser.add_argument("--repeats", type=int, default=3, help="crawls for each median")
    parser.add_argument("--rows", default="", help="a pattern for the rows to measure")
    arguments = parser.parse_args()
    if not (arguments.directory / START[1:]).is_file():
        parser.error(f"{arguments.directory} has no {START[1:]}")
    links, contents = read_site(arguments.directory)
    rank, pages = networkx.pagerank(links), set(links)
    chapters = {
        page: {page} | networkx.descendants(contents, page) & pages
        for page in TOPICS
        if page in contents
    }
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(Files, directory=arguments.directory))
    threading.Thread(target=server.serve_forever, daemon=True).start()

    def measure(settings):
        runs, cpu_ms = zip(
            *(first_fetches(server, pages, settings) for _ in range(arguments.repeats)), strict=True
        )
        found = {c: median(len(run & on) / len(on) for run in runs) for c, on in chapters.items()}
        return Score(median(sum(rank[page] for page in run) for run in runs), median(cpu_ms), found)

    def measure_row(order, way):
        settings = {"FEDFRESH_DISCOVERY": order}
        if way is None:
            return measure(settings)
        each = {chapter: measure(settings | ways_to_state(chapter)[way]) for chapter in chapters}
        return Score(
            mean(score.pagerank for score in each.values()),
            mean(score.cpu_ms for score in each.values()),
            {chapter: score.found[chapter] for chapter, score in each.items()},
        )

    count = int(SHARE * len(pages))
    best = sum(sorted(rank.values())[len(pages) - count :])
    print(
        f"{len(pages)} pages, {links.size()} links. The best {count} hold {best:.3f} of PageRank."
    )
    names = [f"{Path(chapter).stem} ({len(on)})" for chapter, on in chapters.items()]
    print(*(f"{name:>16}" for name in ["order", "PageRank", "CPU ms a page", *names]))
    rows = {order: (order, None) for order in ORDERS}
    if chapters:
        rows |= {f"{order} {way}": (order, way) for way in WAYS for order in ("topic", "genetic")}
    scores = {}
    for name in filter(re.compile(arguments.rows).search, rows):
        scores[name] = score = measure_row(*rows[name])
        values = [score.pagerank, score.cpu_ms, *score.found.values()]
        print(f"{name:>16}", *(f"{value:16.3f}" for value in values), flush=True)
    if not arguments.rows and not beat_breadth(scores):
        sys.exit("An order did not beat breadth on its own measure.")


def beat_breadth(scores):
    breadth, topic = scores["breadth"], scores.get("topic keywords")
    finds_more = topic is None or sum(topic.found.values()) > sum(breadth.found.values())
    return finds_more and scores["popularity"].pagerank > breadth.pagerank


if __name__ == "__main__":
    main()
