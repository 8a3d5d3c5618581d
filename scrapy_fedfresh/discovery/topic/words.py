"""Text in any script as words, and the keywords among them."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh32_intdigest

Ids = NDArray[np.uint32]

# Thai, Lao, Burmese, Khmer, kana and Han have no spaces, and Hangul joins particles to words.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3041-\u30fa\u30fc\u3400-\u9fff\uac00-\ud7a3"
_INDIC = "\u0900-\u0963\u0966-\u0dff"  # whose vowel signs are not \w
_ACCENTS = re.compile("[\u0300-\u036f\u0591-\u05bd\u05bf-\u05c7\u064b-\u065f\u00ad]")
_RUN = re.compile(f"[{_UNSPACED}]+")
_WORD = re.compile(rf"[cf](?:\+\+|#)|[\w{_INDIC}{_UNSPACED}]+")
_ASCII_WORD = re.compile(r"[cf](?:\+\+|#)|[a-z0-9]+")
_ENDING = re.compile("(?:ing|ies|es|s|[aeiouy\u0430\u0435\u0438\u043e\u044b\u044c\u044f])$")
_ARABIC_ARTICLE = "\u0627\u0644"
_STEM_LETTERS = 6
_LONG_KEYWORD = 10


def words_of(text: str) -> list[str]:
    """Split text, less its case and accents. Unspaced scripts give overlapping pairs."""
    if text.isascii():
        return _ASCII_WORD.findall(text.lower().replace("_", " "))
    bare = _ACCENTS.sub("", unicodedata.normalize("NFKD", text).casefold())
    return _WORD.findall(_RUN.sub(_pairs, unicodedata.normalize("NFC", bare)).replace("_", " "))


def ids_of(words: Sequence[str]) -> Ids:
    """Hash the words' beginnings, a crude stemming that needs no knowledge of the language.

    The lowest two bits say how likely the word is to be common in any text: see ``brevity``.
    """
    return np.fromiter(map(_id, words), np.uint32, len(words))


def brevity(ids: Ids) -> Ids:
    """0 for words of six letters or more, up to 3 for numbers and those of three or fewer."""
    return ids & np.uint32(3)


class Keywords:
    """Words and phrases, which also match with another ending."""

    def __init__(self, keywords: Sequence[str]) -> None:
        phrases = {keyword: words_of(keyword) for keyword in keywords}
        for keyword, words in phrases.items():
            if not words:
                raise ValueError(f"The keyword {keyword!r} holds no letter or digit")
        self.phrases = sorted({" ".join(words) for words in phrases.values()})
        patterns = (" ".join(map(_forms, phrase.split())) for phrase in self.phrases)
        self._pattern = re.compile(f" (?:{'|'.join(patterns)})(?= )")

    def count(self, words: Sequence[str]) -> int:
        return len(self._pattern.findall(f" {' '.join(words)} ")) if self.phrases else 0


def _pairs(run: re.Match[str]) -> str:
    text = run[0]
    return f" {' '.join(text[at : at + 2] for at in range(max(len(text) - 1, 1)))} "


def _id(word: str) -> int:
    if word.isdigit():
        short = 3
    elif word >= "\u0e00" and _RUN.match(word):
        short = 1
    else:
        short = min(max(_STEM_LETTERS - len(word), 0), 3)
    if short < 2 and word[-1] == "s":
        word = word[:-1]
        short = max(_STEM_LETTERS - len(word), 0)
    return xxh32_intdigest(word[:_STEM_LETTERS].encode()) & ~3 | short


def _forms(word: str) -> str:
    """A pattern for a word and its inflections. The shorter the word, the fewer are safe."""
    if _RUN.match(word):
        return word if len(word) > 1 else rf"\S?{word}\S?"
    if "\u0621" <= word[0] <= "\u064a":
        return rf"(?:\S?{_ARABIC_ARTICLE})?{word.removeprefix(_ARABIC_ARTICLE)}\S{{0,2}}"
    if word[-1] in "0123456789+#" or len(word) < 3:
        return re.escape(word)
    stem = word[:-2] if len(word) >= _LONG_KEYWORD and word[-1] == "y" else _ENDING.sub("", word)
    if len(stem) >= 5:
        return rf"{stem}\S{{0,4}}"
    if len(stem) == 4:
        return rf"(?:{word}s?|{stem}(?:s|e[sdn]?|ing|ers?|y|ies|[^\sa-z]{{1,3}})?)"
    return f"{word}(?:e?s)?"
