"""Declarative renaming of the keys in a JSON tree."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

# Old key -> new key, or None to drop it; the rule for its value; or (new key, rule for its value).
type Fields = Mapping[str, str | Rule | tuple[str, Rule] | None]
type Rule = Fields | ForEach


@dataclass(frozen=True)
class ForEach:
    """Applies `rule` to every element of a list, or to every value of a mapping."""

    rule: Rule


def rename_keys(tree: Any, rule: Rule) -> Any:
    """Return a copy of `tree` with `rule` applied. Absent keys and null values are skipped."""
    if tree is None:
        return None
    if isinstance(rule, ForEach):
        if isinstance(tree, dict):
            return {key: rename_keys(value, rule.rule) for key, value in tree.items()}
        return [rename_keys(value, rule.rule) for value in tree]
    renamed = {key: value for key, value in tree.items() if key not in rule}
    for key in rule.keys() & tree.keys():
        match rule[key]:
            case None:
                pass
            case str(new_key):
                renamed[new_key] = tree[key]
            case (new_key, value_rule):
                renamed[new_key] = rename_keys(tree[key], value_rule)
            case value_rule:
                renamed[key] = rename_keys(tree[key], value_rule)
    return renamed
