import pytest

from scrapy_fedfresh.text import decode

WORDS = {
    "cp1252": ["ação", "à-propos", "größe", "été/août", "£5"],
    "utf-8": ["ação", "żółć", "أخبار", "新闻"],
    "utf-16": ["ação", "新闻"],
}


@pytest.mark.parametrize("others", [0, 1, 200])
@pytest.mark.parametrize(("encoding", "word"), [(x, word) for x in WORDS for word in WORDS[x]])
def test_one_word_among_plain_urls_is_read_rightly(encoding, word, others):
    plain = "".join(f"https://shop.example/p/{n}?a=b\n" for n in range(others))
    text = f"{plain}https://shop.example/{word}\n{plain}"
    assert decode(text.encode(encoding)) == text
