"""Size limits of a request payload, and JSON parsing within them."""

from typing import Any

from pydantic_core import from_json

from tapcast.errors import BadInputError, TooLargeError

MAX_ITEMS = 100_000  # items, metrics, lines or different tags in one request
MAX_VALUES = 1_000_000  # in one request, counted by their commas


def check_count(count: int, item_name: str, limit: int = MAX_ITEMS) -> None:
    if count > limit:
        raise TooLargeError(f"more than {limit:,} {item_name} in one request; send smaller batches")


def read_json(body: bytes, *, errors: str = "strict") -> Any:
    """Parse `body` as JSON. NaN and Infinity are allowed, so that only that value fails."""
    # Parsed JSON can use twenty times its size, so count commas and brackets first.
    check_count(body.count(b","), "values", MAX_VALUES)
    check_count(body.count(b"{") + body.count(b"["), "objects and arrays", 3 * MAX_ITEMS + 2)
    try:
        return from_json(body.decode("utf-8-sig", errors))
    except ValueError as error:
        raise BadInputError(f"the body is not JSON: {error}") from None
