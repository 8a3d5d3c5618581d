from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from scrapy_fedfresh.hints.cards.parts import Card, Parts
from scrapy_fedfresh.hints.cards.values import card_values, field_value, shows


def card(*texts):
    parts = Parts(lambda _: False)
    for number, text in enumerate(texts):
        parts.add_text(f"span {number}", text)
    return card_values(Card("li", parts.named()))


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("£12.00", 12.0),
        ("1.299,50 €", Decimal("1299.5")),
        ("Now $19.99, was $25", 1999),
        ("12,50 zł", ["12.50"]),
        ("IN  STOCK", "In stock"),
        ("Oak tray, 40 cm", "Oak tray, 40 cm"),
    ],
)
def test_a_card_shows_a_value_in_its_own_spelling(text, value):
    assert shows(card("Add to basket", text), field_value(value))


@pytest.mark.parametrize(
    "value", [12.5, "Oak tray, 50 cm", "Oak", "", None, True, [12, 12], 10**99]
)
def test_a_card_shows_no_other_value(value):
    assert not shows(card("£12.00", "Oak tray, 40 cm", "1"), field_value(value))


@settings(derandomize=True, deadline=None)
@given(st.integers(1, 10**8))
def test_a_price_is_the_same_in_cents_and_with_either_separator(cents):
    english = f"{cents / 100:,.2f}"
    for text in (f"${english}", f"{english.translate(str.maketrans(',.', '.,'))} €"):
        assert shows(card(text), field_value(cents))
        assert shows(card(text), field_value(cents / 100))
