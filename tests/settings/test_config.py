import json
import re
from pathlib import Path

import pytest
from scrapy.settings import Settings

from scrapy_fedfresh.change import Detection
from scrapy_fedfresh.errors import SettingError
from scrapy_fedfresh.frontier.policy import Budget, Policy, Rule
from scrapy_fedfresh.settings import Config
from scrapy_fedfresh.settings.table import SETTINGS


def config(**values):
    return Config.from_settings(Settings({f"FEDFRESH_{name}": v for name, v in values.items()}))


def test_the_defaults_are_those_of_the_policy():
    default = config()

    assert default.policy == Policy(retire=True, whole=True)
    assert default.detection == Detection("auto", (), (), ())
    assert (default.state, default.emit_all, default.output_chosen) == (None, False, False)


@pytest.mark.parametrize("as_text", [False, True])
def test_python_values_and_command_line_text_mean_the_same(as_text):
    values = {
        "STATE": "prices",
        "MODE": "continuous",
        "BUDGET": "5000/day",
        "TARGET": 0.9,
        "ALPHA": 2,
        "BETA": 0.5,
        "MIN_INTERVAL": 0,
        "MAX_INTERVAL": "1h",
        "RULES": [{"match": "/a/", "importance": 3, "min_interval": "5s", "revisit": False}],
        "DETECT": "text",
        "SELECT": ["main", "//h1"],
        "IGNORE": [".ad"],
        "IGNORE_FIELDS": ["views"],
        "FULL": True,
    }
    if as_text:
        values = {name: v if isinstance(v, str) else json.dumps(v) for name, v in values.items()}

    parsed = config(**values)

    assert parsed.state == "prices"
    assert parsed.detection == Detection("text", ("main", "//h1"), (".ad",), ("views",))
    assert parsed.policy == Policy(
        retire=True,
        whole=True,
        continuous=True,
        budget=Budget(5_000, 86_400),
        target=0.9,
        alpha=2,
        beta=0.5,
        min_interval_s=0,
        max_interval_s=3_600,
        rules=(Rule(re.compile("/a/"), importance=3, min_interval_s=5, revisit=False),),
        full=True,
    )


@pytest.mark.parametrize("unset", [None, "", "None"])
def test_none_or_nothing_restores_every_default(unset):
    assert Config.from_settings(Settings(dict.fromkeys(SETTINGS, unset))) == config()


def test_a_budget_removes_the_default_target_but_not_a_given_one():
    assert config(BUDGET="1/s").policy.target is None
    assert config(BUDGET="1/s", TARGET="80%").policy.target == 0.8


@pytest.mark.parametrize(
    ("values", "emit_all"),
    [
        ({"EMIT": "changed"}, False),
        ({"EMIT": "ALL"}, True),
        ({"FULL": "False"}, False),
        ({"FULL": 1, "EMIT": "changed"}, True),
    ],
)
def test_setting_emit_or_full_chooses_the_output(values, emit_all):
    assert (config(**values).emit_all, config(**values).output_chosen) == (emit_all, True)


@pytest.mark.parametrize("text", [".ad, nav", "[data-ad]", "//p[contains(@class, 'ad')]"])
def test_a_selector_keeps_its_commas_and_brackets(text):
    assert config(IGNORE=text).detection.ignore == (text,)


@pytest.mark.parametrize("value", ["a,b", " a, b,", '["a", "b"]', ("a", "b"), {"b", "a"}])
def test_fields_are_a_list_or_names_between_commas(value):
    assert config(IGNORE_FIELDS=value).detection.ignore_fields == ("a", "b")


def test_the_directory_is_beside_scrapy_cfg_and_is_not_created(tmp_path, monkeypatch):
    (tmp_path / "scrapy.cfg").touch()
    (tmp_path / "spiders").mkdir()
    monkeypatch.chdir(tmp_path / "spiders")

    assert config().directory == tmp_path / ".scrapy/fedfresh"
    assert config(DIR="state").directory == tmp_path / "state"
    assert config(DIR=tmp_path / "elsewhere").directory == tmp_path / "elsewhere"
    assert config(DIR="~/state").directory == Path.home() / "state"
    assert {path.name for path in tmp_path.rglob("*")} == {"scrapy.cfg", "spiders"}


def test_outside_a_project_the_directory_is_in_the_working_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert config().directory == tmp_path / ".scrapy/fedfresh"


@pytest.mark.parametrize(
    ("name", "value", "fix"),
    [
        ("DIR", 5, "path"),
        ("STATE", ["a"], "name"),
        ("STORE", "mongo", "'sqlite'"),
        ("MODE", "forever", "'once' or 'continuous'"),
        ("BUDGET", 5_000, "5000/day"),
        ("TARGET", 95, "95%"),
        ("TARGET", "0", "above 0"),
        ("TARGET", "nan", "above 0"),
        ("ALPHA", 0, "above 0"),
        ("BETA", "-1", "0 or more"),
        ("MIN_INTERVAL", "soon", "15m"),
        ("MAX_INTERVAL", "3M", "'month'"),
        ("DETECT", "html", "'text'"),
        ("SELECT", "div[", "CSS or XPath"),
        ("IGNORE", [5], "selector"),
        ("IGNORE_FIELDS", "['a']", "JSON"),
        ("EMIT", True, "'changed' or 'all'"),
        ("FULL", "maybe", "True or False"),
        ("RULES", "[{'match': 'a'}]", "not valid JSON"),
        ("RULES", {"match": "a"}, "list of dicts"),
        ("RULES", ["a"], "Rule 1 is not a dict"),
        ("RULES", [{"match": "a"}, {"importance": 2}], "Rule 2 has no 'match'"),
        ("RULES", [{"match": "*.html"}], "Correct the regular expression"),
        ("RULES", [{"match": None}], "Use a regular expression"),
        ("RULES", [{"match": "a", "max_intervall": 5}], "Did you mean max_interval?"),
        ("RULES", [{"match": "a", "importance": -1}], "importance = -1. Use a number above 0"),
        ("RULES", [{"match": "a", "min_interval": 9, "max_interval": 5}], "Lower the first"),
        ("RULES", [{"match": "a", "block": "often"}], "True or False"),
        ("RULES", [{"match": "a", "linker_importance": 0.5}], "beside 'block': True"),
        ("RULES", [{"match": "a", "block": True, "linker_importance": 2}], "up to 1"),
        ("RULES", [{"match": "a", "block": True, "linker_importance": 0}], "above 0"),
        ("DISCOVERY", "best", "'popularity'"),
        ("DISCOVERY", "topic", "Set FEDFRESH_TOPIC"),
        ("TOPIC", ["solar", "?!"], "words or phrases"),
        ("TOPIC", 5, "words or phrases"),
        ("TOPIC_EXAMPLES", [5], "URLs or files"),
        ("TOPIC_PATIENCE", 0, "whole number"),
        ("MAX_PAGES", 0, "whole number"),
        ("MAX_PAGES", "-5", "whole number"),
        ("MAX_PAGES", 2.5, "whole number"),
        ("MAX_PAGES", True, "whole number"),
        ("TRAPS", "some", "True or False"),
        ("HINT_URLS", ["sitemap.xml"], "whole URL"),
        ("BUGDET", "5/s", "Did you mean FEDFRESH_BUDGET?"),
        ("IGNORE_FIELD", "a", "Did you mean FEDFRESH_IGNORE_FIELDS?"),
        ("XYZZY", 1, "Use one of: FEDFRESH_DIR"),
    ],
)
def test_an_error_names_the_setting_the_value_and_the_fix(name, value, fix):
    with pytest.raises(SettingError) as caught:
        config(**{name: value})

    assert str(caught.value).startswith(f"FEDFRESH_{name} = {value!r} ")
    assert fix in str(caught.value)


@pytest.mark.parametrize("name", ["fedfresh_mode", "FEDFRSH_MODE", "FED_FRESH_MODE"])
def test_a_misspelt_prefix_is_noticed(name):
    with pytest.raises(SettingError, match="Did you mean FEDFRESH_MODE"):
        Config.from_settings(Settings({name: "once"}))


def test_the_settings_of_others_are_left_alone():
    assert Config.from_settings(Settings({"REFRESH_MODE": 1, "FEED_DIR": 2})) == config()


def test_a_secret_under_a_wrong_name_stays_out_of_the_message():
    with pytest.raises(SettingError) as caught:
        config(SECRET="swordfish")
    assert "swordfish" not in str(caught.value)


def test_a_given_minimum_above_a_given_maximum_is_a_conflict():
    with pytest.raises(SettingError, match=r"MIN_INTERVAL = '2h' is above \w+ = '1h'\. Lower"):
        config(MIN_INTERVAL="2h", MAX_INTERVAL="1h")


@pytest.mark.parametrize(("name", "seconds"), [("MAX_INTERVAL", 0), ("MIN_INTERVAL", 1e8)])
def test_a_default_limit_yields_to_a_given_one(name, seconds):
    policy = config(**{name: seconds}).policy
    assert policy.min_interval_s == policy.max_interval_s == seconds


@pytest.mark.parametrize(
    ("limits", "expected"),
    [
        ({"max_interval": 0}, (0, 0)),
        ({"min_interval": 500}, (500, 500)),
        ({"min_interval": 50}, (50, None)),
        ({"max_interval": 500, "min_interval": None}, (None, 500)),
    ],
)
def test_a_global_limit_yields_to_a_rule(limits, expected):
    policy = config(MIN_INTERVAL=10, MAX_INTERVAL=100, RULES=[{"match": "", **limits}]).policy

    assert (policy.rules[0].min_interval_s, policy.rules[0].max_interval_s) == expected
    assert (policy.min_interval_s, policy.max_interval_s) == (10, 100)


@pytest.mark.parametrize("name", ["missing.html", "ftp://example.com/a", "a" * 300])
def test_an_example_that_is_no_file_is_named(name):
    with pytest.raises(SettingError, match=r"FEDFRESH_TOPIC_EXAMPLES names .* which is no file"):
        config(TOPIC_EXAMPLES=[name])


def test_a_topic_sets_the_order_of_discovery_unless_one_is_given():
    assert config(TOPIC="solar, heat pump").focus.keywords == ("solar", "heat pump")
    assert config(TOPIC="solar").policy.discovery == "topic"
    assert config(TOPIC="solar", DISCOVERY="depth").policy.discovery == "depth"


def test_a_model_takes_a_sentence_whole():
    for topic in ('"Green" power, cheap, clean', "(Mostly) sun, wind"):
        assert config(TOPIC=topic, TOPIC_MODEL="a/b").focus.keywords == (topic,)
    assert config(TOPIC='["a, b", "c"]', TOPIC_MODEL="a/b").focus.keywords == ("a, b", "c")


@pytest.mark.parametrize(("name", "value"), [("TOPIC_MODEL", "a/b"), ("DISCOVERY", "genetic")])
def test_a_model_and_the_genetic_order_need_a_topic(name, value):
    with pytest.raises(SettingError, match=f"FEDFRESH_{name} = '{value}' needs a topic"):
        config(**{name: value})


def test_only_settings_that_choose_links_call_for_a_fresh_look_at_pages():
    def digest(**values):
        parsed = config(**values)
        return parsed.focus.digest(parsed.policy)

    assert digest() == digest(DISCOVERY="depth", RULES=[{"match": "a", "importance": 2}]) == 0
    choices = [
        {},
        {"MAX_PAGES": 5},
        {"TRAPS": False},
        {"TOPIC": "solar"},
        {"TOPIC": "solar", "TOPIC_PATIENCE": 9},
        {"TOPIC": "solar", "TOPIC_MODEL": "one/model"},
        {"TOPIC": "solar", "TOPIC_MODEL": "another/model"},
        {"RULES": [{"match": "a", "block": True}]},
    ]
    assert len({digest(**values) for values in choices}) == len(choices)


@pytest.mark.parametrize(
    ("value", "patterns"),
    [
        (r"\d{1,2} ago ", (r"\d{1,2} ago ",)),
        ("[0-9]", ("[0-9]",)),
        (r'["\\d+", "b"]', (r"\d+", "b")),
        ([re.compile("ago", re.IGNORECASE), "b"], ("(?i)ago", "b")),
    ],
)
def test_patterns_are_one_expression_or_a_list(value, patterns):
    config = Config.from_settings(Settings({"FEDFRESH_IGNORE_PATTERNS": value}))
    assert config.detection.ignore_patterns == patterns


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("FEDFRESH_IGNORE_PATTERNS", "(ago", "Correct the regular expression"),
        ("FEDFRESH_IGNORE_PATTERNS", r'["\d+ ago"]', "not valid JSON"),
        ("FEDFRESH_IGNORE_PATTERNS", [1], "as text"),
        ("FEDFRESH_IGNORE_PARAMS", "qid=1", "more than a name"),
        ("FEDFRESH_MAX_REMOVED", 50, "from 0 to 1"),
        ("FEDFRESH_UNLINKED", "drop", "'keep' or 'retire'"),
        ("FEDFRESH_VALIDATORS", "etag", "True or False"),
    ],
)
def test_a_bad_choice_of_what_counts_names_its_cause(name, value, cause):
    with pytest.raises(SettingError, match=f"{name}.*{cause}"):
        Config.from_settings(Settings({name: value}))


def test_the_choices_of_what_counts_reach_their_fields():
    values = {
        "FEDFRESH_IGNORE_PARAMS": "qid, ref",
        "FEDFRESH_MAX_REMOVED": "0",
        "FEDFRESH_UNLINKED": "retire",
        "FEDFRESH_VALIDATORS": "0",
        "FEDFRESH_RULES": [{"match": "a", "always": True, "validators": True}],
    }
    config = Config.from_settings(Settings(values))
    assert (config.ignore_params, config.validators) == (("qid", "ref"), False)
    assert (config.policy.max_removed, config.policy.retire) == (0, True)
    assert [(rule.always, rule.validators) for rule in config.policy.rules] == [(True, True)]


@pytest.mark.parametrize(
    ("value", "hosts"),
    [
        (False, None),
        ([], None),
        ("True", ()),
        ("A.example, b.example:81", ("a.example", "b.example:81")),
    ],
)
def test_changes_are_shared_of_no_host_all_or_those_listed(value, hosts):
    parsed = config(FEDERATION="prices", FEDERATION_SECRET="s", SHARE_CHANGES=value)
    assert parsed.federation.shared_hosts == hosts


def test_sharing_changes_needs_a_federation_and_hosts_rather_than_urls():
    with pytest.raises(SettingError, match="needs a federation"):
        config(SHARE_CHANGES=True)
    with pytest.raises(SettingError, match="a list of hosts"):
        config(FEDERATION="prices", FEDERATION_SECRET="s", SHARE_CHANGES=["https://a.example/"])
