"""Censored lab results, such as `<0.1` and `>1.5`: their syntax, and the value that is learnt."""

import math
import re
import unicodedata
from typing import Literal, NamedTuple, Self

Qualifier = Literal["<", ">"]

# Valid in both Python's and Polars's regular expressions.
QUALIFIER_PATTERNS: frozendict[Qualifier, str] = frozendict(
    {"<": r"^[<≤]=?\s*", ">": r"^[>≥]=?\s*"}
)
_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")


class CensoredValue(NamedTuple):
    """A result that is only known to be below or above the method's `reporting_limit`."""

    qualifier: Qualifier
    reporting_limit: float

    @classmethod
    def from_substitute(cls, qualifier: Qualifier, substitute: float) -> Self:
        """Return the censored value whose `substitute` is given."""
        return cls(qualifier, 2 * substitute if qualifier == "<" and substitute > 0 else substitute)

    @property
    def substitute(self) -> float:
        """The number that is learnt and scored: half of a positive `<` limit, else the limit."""
        limit = self.reporting_limit
        return limit / 2 if self.qualifier == "<" and limit > 0 else limit

    def __str__(self) -> str:
        return f"{self.qualifier}{self.reporting_limit!r}".removesuffix(".0")


def parse_censored_value(value: object) -> CensoredValue | None:
    """Parse text such as "<0.1" or "≥ 5". Return None for any other `value`."""
    if not isinstance(value, str):
        return None
    text = unicodedata.normalize("NFKC", value).replace("−", "-").strip()
    for qualifier, pattern in QUALIFIER_PATTERNS.items():
        if (prefix := re.match(pattern, text)) and _NUMBER.fullmatch(text, prefix.end()):
            limit = float(text[prefix.end() :])
            return CensoredValue(qualifier, limit) if math.isfinite(limit) else None
    return None


def format_result_value(value: float, qualifier: Qualifier | None) -> float | str:
    """Return a stored `value` as an item gives it: unchanged, or as text if it is censored."""
    return str(CensoredValue.from_substitute(qualifier, value)) if qualifier else value
