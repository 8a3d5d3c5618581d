"""Renders each product's card once between edits, since cards are most of the shop's work.

The pages stay the same, with a new CSRF token in each view.
"""

from functools import cache

from django.core.signals import request_started
from django.db import connection
from django.utils.safestring import mark_safe
from haystack.models import SearchResult
from oscar.templatetags import product_tags

TOKEN = "token-of-the-view"

_cards, _products = {}, {}
_load_product = SearchResult.object.fget


def render_product(context, product):
    if not product:
        return ""
    if product.pk not in _cards:
        with context.push(csrf_token=TOKEN):
            _cards[product.pk] = product_tags.render_product(context, product)
    card = _cards[product.pk]
    # To read the token is to set its cookie, which a card without a form must not do.
    return mark_safe(card.replace(TOKEN, str(context["csrf_token"]))) if TOKEN in card else card


def product_of(result):
    if result.pk not in _products:
        _products[result.pk] = _load_product(result)
    return _products[result.pk]


@cache
def _forget_once(version):
    _cards.clear()
    _products.clear()


def forget_after_edits(**_):
    """SQLite's data version moves when another connection writes."""
    with connection.cursor() as cursor:
        _forget_once(cursor.execute("PRAGMA data_version").fetchone())


def install():
    product_tags.register.simple_tag(render_product, takes_context=True)
    SearchResult.object = property(product_of, SearchResult.object.fset)
    request_started.connect(forget_after_edits)
