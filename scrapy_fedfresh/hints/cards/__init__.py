"""Cards: what a list says about each page that it links to, in named parts.

Nothing here knows a site. It is given a body and the URLs that the spider has yielded from it, and
``finder`` works back from those. ``targets`` says which URL a link, an id or a slug stands for.

In HTML, ``links`` weighs how much each link looks like an entry's own, and ``entries`` grows each
into the largest element that leads to one page, judging by its like siblings. ``runs`` is for
entries that have no element of their own, and ``lone`` for those without siblings. ``html_cards``
then reads each entry. In JSON and XML, ``records`` finds the record that holds the URL or its id.

Either way the card is cut into ``parts``, so that a price can earn trust while a counter beside it
loses it. A part must keep its name from day to day, so ``labels`` leaves out of names whatever may
be noise. ``values`` puts a card's values and an item's into one form, to be compared.
"""

from scrapy_fedfresh.hints.cards.finder import find_cards
from scrapy_fedfresh.hints.cards.parts import Card

__all__ = ["Card", "find_cards"]
