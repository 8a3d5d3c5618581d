"""Topics that a real sentence-embedding model judges."""

import sys
from pathlib import Path

import numpy as np
import pytest

from scrapy_fedfresh.embeddings import Embedder, ModelError
from tests.harness.shop import SHOP
from tests.harness.web import ONE_AT_A_TIME, left_out, rows_of

pytestmark = pytest.mark.crawl  # and none is "core", so one environment alone needs the model

NAME = "Xenova/all-MiniLM-L6-v2"
TOPIC = "Making your own electricity at home, cheaply, from daylight"
ON = {
    "/a": ("Rooftop solar panels", "Photovoltaic modules power a house and cut its energy bills."),
    "/b": ("Solar inverters and batteries", "An inverter feeds solar power into the household."),
}
OFF = {
    "/c": ("Mushroom risotto recipe", "Simmer the rice in stock, then add butter and parmesan."),
    "/d": ("Famous chess openings", "The Sicilian defence answers the king's pawn."),
    "/e": ("Medieval French poetry", "Troubadours sang of courtly love."),
}
RECORDING = f"""
import threading
from scrapy_fedfresh.embeddings import Embedder

def embed(self, texts, embed=Embedder.embed):
    assert threading.current_thread() is not threading.main_thread()
    for text in texts:
        record("embedded", text)
    return embed(self, texts)

Embedder.embed = embed
{SHOP}"""


@pytest.fixture(scope="module")
def embedder():
    """Downloads the model, so that crawls find it in the cache."""
    return Embedder(NAME)


@pytest.fixture
def folder(embedder):
    from huggingface_hub import try_to_load_from_cache

    return Path(try_to_load_from_cache(NAME, "tokenizer.json")).parent


def publish(site):
    pages = OFF | ON
    menu = "".join(f'<a href="{path}">{title}</a>' for path, (title, _) in pages.items())
    site.page("/", f"<html><body>{menu}</body></html>")
    for path, (title, text) in pages.items():
        site.page(path, f"<html><body><h1>{title}</h1><p>{text}</p>{menu}</body></html>")


def test_vectors_have_unit_length_and_do_not_depend_on_the_batch(embedder):
    texts = ["a cat " * 5000, "a kitten \ud800", "", "tax law", *"abcdefghijklmnop"]
    vectors = embedder.embed(texts)
    assert (vectors.shape, vectors.dtype) == ((20, embedder.dimensions), np.float32)
    assert np.linalg.norm(vectors, axis=1) == pytest.approx(1, abs=1e-5)
    assert vectors[3] == pytest.approx(embedder.embed(["tax law"])[0], abs=1e-4)
    assert vectors[0] @ vectors[1] > vectors[0] @ vectors[3]
    assert embedder.embed([]).shape == (0, 384)


def test_a_missing_package_names_the_extra(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    with pytest.raises(ModelError, match=r"tokenizers.*scrapy-fedfresh\[embeddings\]"):
        Embedder(str(tmp_path))


@pytest.mark.usefixtures("embedder")
def test_a_sentence_finds_pages_that_share_no_word_with_it(site, project, state):
    publish(site)
    project.settings |= ONE_AT_A_TIME | {"FEDFRESH_TOPIC": TOPIC, "FEDFRESH_TOPIC_MODEL": NAME}
    run = project.crawl(RECORDING)
    assert set(run.paths[1:3]) == set(ON)
    rows = rows_of(state, site)
    assert {path for path in ON | OFF if rows[path]["relevance"] > 128} == set(ON)
    embedded = run.events("embedded")
    assert TOPIC in embedded
    assert len(embedded) == len(set(embedded))

    assert project.crawl(RECORDING).events("embedded") == []


def test_examples_are_judged_by_meaning_and_a_new_model_is_a_new_topic(
    site, other_site, project, folder
):
    links = '<a href="/c">Mushroom risotto recipe</a><a href="/a">Rooftop solar panels</a>'
    site.page("/", f"<p>Chess news</p>{links}")
    for path in ("/a", "/c"):
        site.page(path, f"<p>{(ON | OFF)[path][1]}</p>")
    other_site.page("/example", f"<p>{TOPIC}</p>")
    (project.path / "model").symlink_to(folder)
    project.settings |= {
        "FEDFRESH_TOPIC_EXAMPLES": [f"{other_site.url}/example"],
        "FEDFRESH_TOPIC_MODEL": "model",
        "FEDFRESH_TOPIC_PATIENCE": 1,
        "FEDFRESH_DISCOVERY": "genetic",
    }
    run = project.crawl(RECORDING)
    assert run.paths == ["/example", "/", "/a"]
    assert left_out(run) == {"irrelevant": 1}

    run = project.crawl(RECORDING)
    assert "/example" not in run.paths
    assert ON["/a"][1] not in run.events("embedded")
    assert ON["/a"][1] in project.crawl(RECORDING, {"FEDFRESH_TOPIC_MODEL": NAME}).events(
        "embedded"
    )


@pytest.mark.parametrize("name", ["./missing", "damaged"])
def test_a_model_that_cannot_be_loaded_stops_the_crawl_with_one_message(project, folder, name):
    damaged = project.path / "damaged"
    damaged.mkdir()
    (damaged / "tokenizer.json").symlink_to(folder / "tokenizer.json")
    (damaged / "model.onnx").write_text("no model")
    run = project.crawl(SHOP, {"FEDFRESH_TOPIC": TOPIC, "FEDFRESH_TOPIC_MODEL": name}, fails=True)
    assert run.paths == []
    assert run.log.count("cannot be loaded") == 1
    assert "Traceback" not in run.log
