import pytest

from scrapy_fedfresh.change.tickers import is_ticker


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("Viewed 411 times", "Viewed 412 times"),
        (None, "Viewed 412 times"),
        ("411", "412"),
        ("Sat, 31 Jan 2026 11:59 pm", "Sun, 1 Feb 2026 12:04 am"),
        ("2026-01-31T23:59:00Z", "2026-02-01T00:04:00Z"),
        ("Updated 59 minutes ago", "Updated an hour ago"),
        ("Served in 0.031 s", "Served in 0.012 s"),
        ("9f86d081884c7d65", "60303ae22b998861"),
    ],
)
def test_counters_clocks_and_tokens_tick(old, new):
    assert is_ticker("field", old, new)


@pytest.mark.parametrize(
    ("place", "old", "new"),
    [
        ("text", "Pruning roses, 3 May", "Sowing beans, 4 May"),
        ("text", None, "Sowing beans"),
        ("text", "word " * 9 + "1", "word " * 9 + "2"),
        ("text", None, "新闻标题" * 60 + " 2"),
        ("offer", "Now $11", "Now $12"),
        ("price", "11", "12"),
        ("amount", "11.5", "12.5"),
        ("left", "12", "11"),
        ("details", "Size 3", "Size 3"),  # something else in it has changed
    ],
)
def test_content_does_not(place, old, new):
    assert not is_ticker(place, old, new)
