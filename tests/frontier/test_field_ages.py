import math

import numpy as np

from scrapy_fedfresh.frontier.field_ages import FieldAges

AGES = FieldAges([("stock", 10.0), ("seller.rating", 20.0)])


def age_s(ages, *paths):
    return ages.of(np.array([AGES.mark(paths)]))[0]


def test_a_page_is_held_to_the_strictest_of_the_fields_that_it_has():
    assert age_s(AGES, ("price",), ("seller", "rating", "stars")) == 20
    assert age_s(AGES, ("seller", "rating"), ("variants", "stock")) == 10
    assert age_s(AGES, ("price",), ("rating",)) == math.inf


def test_a_page_that_another_setting_has_marked_is_held_to_the_strictest_age():
    assert age_s(FieldAges([("stock", 10.0), ("price", 5.0)]), ("price",)) == 5
