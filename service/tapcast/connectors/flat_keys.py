"""Classify the keys of a flat prediction, and find the quality key that covers each.

Keys are classified by suffix, so new keys need no change here.
"""

from collections.abc import Collection
from typing import Literal

HEARTBEAT = "heartbeat"

Role = Literal["heartbeat", "quality", "status", "time", "value"]
_ROLES: dict[str, Role] = {"quality": "quality", "status": "status", "time": "time"}


def classify_key(key: str) -> Role:
    return "heartbeat" if key == HEARTBEAT else _ROLES.get(key.rpartition("_")[2], "value")


def is_quality_key(key: str) -> bool:
    """Return True for a quality code or a status, which is its text form."""
    return classify_key(key) in ("quality", "status")


def is_data_key(key: str) -> bool:
    return classify_key(key) in ("value", "time")


def find_quality_keys(key: str, keys: Collection[str]) -> list[str]:
    """Return the most specific quality keys for `key`: si_quality, not quality, for si_value."""
    scopes = {
        quality_key: quality_key.removesuffix(classify_key(quality_key))
        for quality_key in keys
        if is_quality_key(quality_key)
    }
    closest = max(filter(key.startswith, scopes.values()), key=len, default=None)
    return [quality_key for quality_key, scope in scopes.items() if scope == closest]


def check_write_keys(nodes: dict[str, str]) -> dict[str, str]:
    if HEARTBEAT not in nodes:
        raise ValueError(
            "needs a heartbeat node and a quality node, or the control system could not tell "
            "a live value from a stale one"
        )
    for key in filter(is_data_key, nodes):
        if not find_quality_keys(key, nodes):
            raise ValueError(f'{key} needs a quality node: add quality = "NODE"')
    return nodes
