"""Large states, written through the store's own interface."""

import hashlib
import time

import numpy as np
from scrapy import Request
from scrapy.settings import Settings
from scrapy.utils.request import fingerprint
from xxhash import xxh3_64_intdigest, xxh32_intdigest

from scrapy_fedfresh.change import Comparison, Detection
from scrapy_fedfresh.crawl.serialisation.callbacks import source_digest
from scrapy_fedfresh.crawl.serialisation.requests import RequestCodec
from scrapy_fedfresh.frontier.outcomes import OBSERVATION
from scrapy_fedfresh.graph.pages import PAGE, START, Flag, Outcome, place
from scrapy_fedfresh.model.columns import Kind
from scrapy_fedfresh.settings import Config
from scrapy_fedfresh.storage.base import Batch, Change
from scrapy_fedfresh.storage.old_sources import move_sources
from scrapy_fedfresh.storage.schema import CONTEXT, HISTORY_LENGTH, ContextEvidence, PageRecord
from speed.spiders import Shop
from speed.web import PAGE_BYTES, url_of

HOSTS = 10_000
CHUNK = 20_000
LOG_BATCH = 32
DAY_S = 86_400


def fill(store, count, *, fetched, hosts=HOSTS, own_host=False):
    """Write pages that wait for their first fetch, or that each have a full history.

    A fetched page has five children, on other hosts or on its ``own_host``.
    """
    move_sources(store)  # as a state's first crawl does, or each measured start would
    codec, rng, now = RequestCodec(Shop()), np.random.default_rng(0), time.time()
    first = url_of(0, hosts)
    referer = {"Referer": url_of(hosts, hosts)}
    request = codec.encode(Request(first, headers=referer, meta={"depth": 5}))
    record = _record(now)
    if _fingerprint(first) != fingerprint(Request(first)):
        raise SystemExit("This Scrapy makes fingerprints in another way than the benchmark does.")
    digests = (xxh3_64_intdigest(_fingerprint(url_of(n, hosts))) for n in range(count))
    keys = np.fromiter((digest - 2**63 for digest in digests), np.int64, count)
    # In the order of the keys, which is far quicker to write than the order of discovery.
    for numbers in np.array_split(keys.argsort(), -(-count // CHUNK)):
        urls = [url_of(number, hosts) for number in numbers.tolist()]
        pages = np.zeros(len(numbers), PAGE)
        pages["key"] = keys[numbers]
        step = hosts if own_host else 1
        parents = (numbers // step - 1) // 5 * step + numbers % step
        # A page cannot hang from one that was never fetched.
        pages["parent"] = np.where((parents >= 0) & fetched, keys[parents], START)
        pages[["host", "section"]] = [place(url) for url in urls]
        pages["arguments"] = xxh32_intdigest(b"_parse")
        pages["born_at"], pages["max_age_s"] = now - 30 * DAY_S, -1
        pages["depth"], pages["inlinks"] = np.log(4 * numbers + 1) / np.log(5), 1
        batch = Batch(pages)
        for key, url in zip(pages["key"].tolist(), urls, strict=True):
            batch.requests[key] = url, request.replace(first.encode(), url.encode())
        if fetched:
            _give_history(pages, rng, now)
            batch.records = dict.fromkeys(batch.requests, record)
        store.commit(batch)
        if fetched:
            _log(store, pages, urls, rng)


def note_code(store):
    """Store what a crawl knows of the spider's code. Under other code, parents must run first."""
    batch = Batch()
    CONTEXT.put(batch.documents, ContextEvidence(source_digest(Shop)))
    store.commit(batch)


def _log(store, pages, urls, rng):
    """Log a change for every page, and its last revisit, in batches as small as a crawl's."""
    found = np.zeros(len(pages), OBSERVATION)
    found["key"], found["at"], found["taught"] = pages["key"], pages["fetched_at"], True
    found["outcome"], examples = Outcome.UNCHANGED, found["example"]
    examples["page"], examples["gap_s"] = pages["key"], DAY_S
    examples["features"] = rng.normal(0, 0.5, examples["features"].shape)
    examples["hazard"] = rng.uniform(0, 0.5, len(pages))
    at = (found["at"].max() + np.arange(len(pages)) / 100).tolist()
    changes = [Change(*each, "changed", 1, 1, ["price"]) for each in zip(at, urls, strict=True)]
    for start in range(0, len(pages), LOG_BATCH):
        part = slice(start, start + LOG_BATCH)
        store.commit(Batch(observations=found[part], changes=changes[part]))


def _fingerprint(url):
    """Do as Scrapy does for a canonical URL, in a small part of the time."""
    text = f'{{"body": "", "headers": {{}}, "method": "GET", "url": "{url}"}}'
    return hashlib.sha1(text.encode()).digest()


def _record(now):
    comparison = Comparison(Detection(), None)
    comparison.add_items([{"name": "Table 0", "price": "10"}], now, now)
    config = Config.from_settings(Settings())
    code = source_digest(Shop) ^ config.focus.digest(config.policy)
    record = PageRecord(comparison.finish().version, 2**31, code, b'"5f3a9c1e-7530"')
    for days in range(HISTORY_LENGTH, 0, -1):
        record.add_visit(now - days * DAY_S, Outcome.UNCHANGED)
    return record.pack()


def _give_history(pages, rng, now):
    count = len(pages)
    # Without its item, each page that has children would be a list, which every run reads.
    pages["flags"] = Flag.FETCHED | Flag.HAS_ITEMS
    pages["kind"], pages["revisits"] = Kind.HTML, HISTORY_LENGTH
    pages["size_bytes"] = PAGE_BYTES
    pages["fetched_at"] = now - DAY_S * rng.uniform(0.1, 3, count)
    pages["changed_at"] = pages["fetched_at"] - DAY_S * rng.uniform(0, 20, count)
    pages["changes"] = rng.poisson(rng.gamma(0.5, 4, count))
    pages["exposure_s"] = DAY_S * rng.uniform(20, 27, count)
    pages["recent_changes"] = pages["changes"] / 2
    pages["recent_exposure_s"] = pages["exposure_s"] / 2
