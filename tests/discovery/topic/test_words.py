import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from scrapy_fedfresh.discovery.topic.words import Keywords, brevity, ids_of, words_of


@pytest.mark.parametrize(
    ("keyword", "text", "count"),
    [
        ("threading", "Threads, a thread_pool and threaded code", 3),
        ("astronomy", "An astronomer's astronomical bill", 2),
        ("star", "Start with the stars", 1),
        ("cat", "A category of cats", 1),
        ("internet", "internal and international", 0),
        ("solar panel", "Solar-panels, not a panel on solar wind", 1),
        ("C++", "C, C# and C++17", 1),
        ("café", "CAFE, cafés", 2),
        ("Straße", "STRASSE", 1),
        ("астрономия", "Новости астрономии", 1),
        ("天文学", "我喜欢天文学和文学", 1),
        ("猫", "我的猫", 1),
        ("カメラ", "新しいｶﾒﾗを買う", 1),
        ("천문학", "천문학은 재미있다", 1),
        ("ดาราศาสตร์", "ข่าวดาราศาสตร์วันนี้", 1),
        ("खगोल", "खगोलीय पिंड और खेल", 1),
        ("فلك", "علم الفلك", 1),
    ],
)
def test_keywords_match_their_inflections_in_any_script(keyword, text, count):
    assert Keywords([keyword]).count(words_of(text)) == count


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(st.text(max_size=20).filter(words_of))
def test_any_keyword_finds_itself(keyword):
    words = words_of(f"0 {keyword} 0")
    assert Keywords([keyword]).count(words) >= 1
    assert len(ids_of(words)) == len(words)


def test_a_keyword_needs_a_word():
    with pytest.raises(ValueError, match="'--' holds no letter"):
        Keywords(["--"])


def test_forms_of_a_word_share_an_id():
    assert len(set(ids_of(["comet", "comets", "telescope", "telescopic"]).tolist())) == 2


def test_short_words_and_numbers_are_marked_as_common():
    assert brevity(ids_of(["nebula", "which", "with", "the", "123456"])).tolist() == [0, 1, 2, 3, 3]
