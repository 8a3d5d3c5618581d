"""The policy of the last crawl, so that commands can speak of it without its ``-s`` options."""

import re
from dataclasses import asdict
from typing import Any

from scrapy_fedfresh.errors import StateError
from scrapy_fedfresh.frontier.policy import Budget, Policy, Rule
from scrapy_fedfresh.storage.base import Store


def dump_policy(policy: Policy) -> dict[str, Any]:
    rules = [
        vars(rule) | {"match": [rule.match.pattern, rule.match.flags]} for rule in policy.rules
    ]
    budget = policy.budget and asdict(policy.budget)
    # A snapshot is a matter of one run.
    return vars(policy) | {"budget": budget, "rules": rules, "full": False}


def stored_policy(store: Store) -> Policy | None:
    if (state := store.document("policy")) is None:
        return None
    try:
        rules = (Rule(**rule | {"match": re.compile(*rule["match"])}) for rule in state["rules"])
        budget = state["budget"] and Budget(**state["budget"])
        return Policy(**state | {"budget": budget, "rules": tuple(rules)})
    except (ValueError, TypeError, LookupError, re.error) as error:
        raise StateError(
            f"The stored settings are corrupt ({error!r}). Restore a backup."
        ) from error
