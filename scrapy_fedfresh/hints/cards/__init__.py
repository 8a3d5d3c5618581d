"""Cards: what a list says about each page that it links to, in named parts."""

from scrapy_fedfresh.hints.cards.finder import find_cards
from scrapy_fedfresh.hints.cards.parts import Card

__all__ = ["Card", "find_cards"]
