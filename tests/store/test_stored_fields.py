"""A renamed field with a default would be reset silently on load, so each needs a migration."""

import json
from pathlib import Path

import pytest

from tapcast.schema.migrations import UPGRADES
from tests.store.stored_fields import build_stored_fields

PATHS = sorted(Path(__file__).with_name("fixtures").glob("format-*/stored-fields.json"))


def list_key_paths(tree, prefix=""):
    if isinstance(tree, list):
        return {path for item in tree for path in list_key_paths(item, prefix)}
    if not isinstance(tree, dict):
        return {prefix}
    prefix += f"[{tree['event']}]" if "event" in tree else ""
    nested = (list_key_paths(value, f"{prefix}/{key}") for key, value in tree.items())
    return {prefix}.union(*nested)


def find_unread_keys(path, upgrades):
    """Return the stored keys that no current field reads, after applying `upgrades`."""
    stored = json.loads(path.read_text())
    for upgrade in upgrades:
        stored = {name: getattr(upgrade, f"upgrade_{name}")(tree) for name, tree in stored.items()}
    return list_key_paths(stored) - list_key_paths(build_stored_fields())


@pytest.mark.parametrize("path", PATHS, ids=lambda path: path.parent.name)
def test_every_released_field_is_migrated_to_a_current_field(path):
    format_number = int(path.parent.name.removeprefix("format-"))
    assert find_unread_keys(path, UPGRADES[format_number - 1 :]) == set()


def test_a_field_that_is_renamed_with_no_migration_is_detected():
    unread_keys = find_unread_keys(PATHS[0], [])
    assert {"/snapshot/history/readings/been_live", "/events[adopted]/calm"} <= unread_keys
