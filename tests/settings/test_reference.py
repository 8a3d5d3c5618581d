"""The reference page says what the code does."""

import ast
import re
import shlex
from pathlib import Path

import pytest
from scrapy.settings import Settings

from scrapy_fedfresh.errors import SettingError
from scrapy_fedfresh.frontier.policy import Budget
from scrapy_fedfresh.settings import Config, parse_budget, parse_duration
from scrapy_fedfresh.settings.table import KEYS, SETTINGS

PAGE = (Path(__file__).parents[2] / "docs/reference/settings.md").read_text(encoding="utf-8")


def table(heading):
    rows = re.search(rf"^\| {heading} \|.*\n.*\n((?:\|.*\n)+)", PAGE, re.MULTILINE)[1]
    return [[cell.strip(" `") for cell in row.split("|")[1:-1]] for row in rows.splitlines()]


def example(language):
    return re.search(rf"```{language}\n(.*?)\n```", PAGE, re.DOTALL)[1]


def test_every_setting_is_listed_with_its_default():
    listed = {name: default for name, default, _ in table("Setting")}
    assert listed == {name: setting.default or "none" for name, setting in SETTINGS.items()}


def test_every_key_of_a_rule_is_listed():
    assert [key for key, *_ in table("Key")] == list(KEYS)


@pytest.mark.parametrize(("text", "seconds"), table("Duration"))
def test_the_durations_mean_what_the_page_says(text, seconds):
    assert parse_duration(text) == float(seconds)


@pytest.mark.parametrize(("text", "requests", "period_s"), table("Budget"))
def test_the_budgets_mean_what_the_page_says(text, requests, period_s):
    assert parse_budget(text) == Budget(float(requests), float(period_s))


def test_the_example_rules_apply_to_their_urls():
    rules = ast.literal_eval(example("python").partition(" = ")[2])
    policy = Config.from_settings(Settings({"FEDFRESH_RULES": rules})).policy
    assert [policy.rule_number(url) for url in ("/product/1", "/archive/1", "/")] == [1, 2, 0]


def test_the_example_command_lines_are_read_as_the_page_says():
    values = dict(word.split("=", 1) for word in shlex.split(example("sh")) if "=" in word)
    detection = Config.from_settings(Settings(values)).detection
    assert list(map(len, (detection.ignore, detection.ignore_fields, detection.select))) == [
        1,
        2,
        2,
    ]


def test_the_example_error_is_the_real_one():
    with pytest.raises(SettingError) as caught:
        Config.from_settings(Settings({"FEDFRESH_BUGDET": "5000/day"}))
    assert str(caught.value) == example("text")
