"""The words of a page that could be typed into a search form, in any script."""

import re
from collections import Counter
from collections.abc import Iterator

from lxml.html import HtmlElement

# Python's \w leaves out the accents and vowel signs that combine with a letter.
_MARKS = "\u0300-\u036f\u05b0-\u05bd\u064b-\u065f\u0900-\u0963\u0980-\u0dff\u0e31-\u0e4e"
_WORD = re.compile(rf"(?:[^\W\d_]|[{_MARKS}])+")
#: Thai, kana and Chinese characters, which are written without spaces.
_UNSPACED = re.compile("[\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]+")
_HANGUL = re.compile("[\uac00-\ud7a3]{2}")
#: Many engines refuse shorter words.
_LENGTHS = range(3, 31)


def words(text: str) -> Iterator[str]:
    """Where a script has no spaces, each pair of characters stands for a word."""
    for run in _UNSPACED.findall(text):
        yield from (run[start : start + 2] for start in range(len(run) - 1))
    for word in _WORD.findall(_UNSPACED.sub(" ", text).lower()):
        if len(word) in _LENGTHS or _HANGUL.fullmatch(word):
            yield word


def guesses(content: list[str], page: list[str]) -> list[str]:
    """Return first queries: the content's words, the page's, and letters that may match parts."""
    text = " ".join(page).lower()
    letters = Counter(filter(str.isalpha, text)).most_common(5)
    ranked = Counter(words(" ".join(content))).most_common() + Counter(words(text)).most_common()
    return [guess for guess, _ in ranked + letters]


def texts(element: HtmlElement) -> list[str]:
    """Return the pieces of text that a reader would see."""
    pieces = element.xpath(".//text()[not(parent::script or parent::style)]", smart_strings=False)
    return list(filter(None, map(str.strip, pieces)))
