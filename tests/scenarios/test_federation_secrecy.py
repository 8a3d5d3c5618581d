"""What a reader of Redis sees of a federation."""

from urllib.parse import urlsplit

import pytest

from tests.harness.federation import CONTINUOUS, PRODUCTS, SECRET, enrol, wait_for_agreement
from tests.harness.shop import SHOP

pytestmark = pytest.mark.crawl

STATE = "state-of-the-shop"
PIECE_BYTES = 16

# The spider's process records each update, in the forms that it has just before it is masked.
TELLTALE = f"""{SHOP}
from scrapy_fedfresh.federation import aggregation, averaging


def quantise(values, terms):
    residues = averaging.quantise(values, terms)
    forms = [values.astype("f4"), values.astype("f8"), residues]
    record("update", [bytes(form).hex() for form in [*forms, averaging.pack(residues)]])
    return residues


aggregation.quantise = quantise
"""
UNMASKED = f"""{TELLTALE}
aggregation.keystream = lambda key, size: bytes(size)
"""


def pieces(data):
    return {data[start : start + PIECE_BYTES] for start in range(len(data) - PIECE_BYTES + 1)}


def leaks(commands, projects, runs):
    """Name the private things of which some command holds a piece."""
    written = b"\n".join(b" ".join(command) for command in commands)
    words = {
        "URL": [urlsplit(project.site.url).netloc for project in projects] + PRODUCTS,
        "host": ["127.0.0.1"],
        "secret": [SECRET],
        "spider name": [STATE, "shop"],
    }
    found = {kind for kind, texts in words.items() if any(t.encode() in written for t in texts)}

    forms = [bytes.fromhex(form) for run in runs for each in run.events("update") for form in each]
    telling = {piece for form in forms for piece in pieces(form) if len(set(piece)) > 4}
    assert telling, "No update was recorded, so none could be found"
    return found | ({"update"} if telling & pieces(written) else set())


def overhear_rounds(make_project, redis_server, spider, rounds):
    settings = redis_server.settings | CONTINUOUS | {"FEDFRESH_STATE": STATE}
    projects = [enrol(make_project(), settings) for _ in range(3)]
    with redis_server.capture() as commands:
        runs = [project.start(spider) for project in projects]
        for _ in range(rounds):
            wait_for_agreement(runs)
        for run in runs:
            run.stop()
    return commands, projects, runs


def test_redis_sees_no_url_host_secret_name_or_update(make_project, redis_server):
    commands, projects, runs = overhear_rounds(make_project, redis_server, TELLTALE, rounds=2)
    assert leaks(commands, projects, runs) == set()
    assert all(redis_server.client.ttl(key) != -1 for key in redis_server.client.scan_iter())


def test_the_search_finds_each_kind_of_leak(make_project, redis_server):
    commands, projects, runs = overhear_rounds(make_project, redis_server, UNMASKED, rounds=1)
    assert leaks(commands, projects, runs) == {"update"}

    with redis_server.capture() as careless:
        redis_server.client.eval("redis.call('SET', KEYS[1], ARGV[1])", 1, STATE, SECRET)
        redis_server.client.rpush("seen", projects[0].site.url)
    assert leaks(careless, projects, runs) == {"URL", "host", "secret", "spider name"}
