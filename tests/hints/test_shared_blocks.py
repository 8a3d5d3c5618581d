import numpy as np
import pytest

from scrapy_fedfresh.frontier.frontier import Frontier
from scrapy_fedfresh.frontier.policy import Policy
from scrapy_fedfresh.graph.pages import PAGE, Flag
from scrapy_fedfresh.hints import shared_blocks
from scrapy_fedfresh.hints.interface import Findings, Revisit
from scrapy_fedfresh.hints.shared_blocks import BLOCK_PART, SharedBlocks, blocks_of, pack_blocks
from scrapy_fedfresh.model.change_model import ChangeModel, Parts

NOW = 1.8e9
SENTENCE = "Keep the blades dry and oil them before each winter"


def blocks(text):
    return blocks_of([{("text",): [((), text)]}], lambda path: False)


def site(size):
    """Return the shared blocks of pages that all hold the sentence, and the keys that are read."""
    pages, read = np.zeros(size, PAGE), []
    pages["key"], pages["flags"] = np.arange(size) + 10, Flag.FETCHED | Flag.HAS_ITEMS
    frontier = Frontier(Policy(), ChangeModel(np.random.default_rng(0), Parts()), NOW)
    frontier.load([pages])
    packed = pack_blocks(blocks(SENTENCE))
    return SharedBlocks(
        frontier, lambda keys: read.extend(keys) or dict.fromkeys(keys, packed)
    ), read


def called(shared, row, called_by=()):
    findings = Findings(None, [("text",)], blocks(SENTENCE), has_same_bytes=False, keeps_text=False)
    revisit = Revisit(row, NOW, (), called_by=called_by, findings=findings)
    return sum(len(clue.rows) for clue in shared.clues(revisit))


@pytest.mark.parametrize("text", ["One. {}. Two", "{}\nTwo", "Really? {}.", "\u4e00\u3002{}"])
def test_a_sentence_is_the_same_block_wherever_it_stands(text):
    assert blocks(SENTENCE) <= blocks(text.format(SENTENCE))


def test_two_holders_go_first_and_then_all_are_called_without_a_search_for_each():
    shared, read = site(2000)
    assert called(shared, 0) == 2
    calls = [called(shared, row, [BLOCK_PART]) for row in range(1, 100)]
    assert calls[0] == 2000
    assert np.count_nonzero(calls) == shared_blocks.MOST_SEARCHES
    assert len(read) == 2000


def test_a_host_that_is_too_large_is_passed_over_with_a_note(caplog):
    caplog.set_level("INFO")
    shared, read = site(shared_blocks.MOST_INDEXED + 1)
    assert (called(shared, 0), called(shared, 1), read) == (0, 0, [])
    assert caplog.messages == ["Text that pages share is followed on at most 100000 pages."]
