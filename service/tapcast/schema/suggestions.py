"""Suggests corrections for mistyped names."""

import bisect
import difflib
import functools
from collections.abc import Iterable

from tapcast.schema.limits import MAX_NAME_LENGTH

_NEIGHBOUR_COUNT = 3  # candidates on each side of a name, in each sort order
_TAG_SIMILARITY = 0.8  # stricter than for other names, as a plant's tags share long prefixes


def find_similar_names(
    name: str, valid_names: Iterable[str], count: int = 1, cutoff: float = 0.6
) -> list[str]:
    """Return up to `count` of `valid_names` most similar to `name`, best first, ignoring case."""
    folded = {other.casefold(): other for other in valid_names}
    close = difflib.get_close_matches(name[:MAX_NAME_LENGTH].casefold(), folded, count, cutoff)
    return [folded[candidate] for candidate in close]


def format_suggestion(name: str, valid_names: Iterable[str]) -> str:
    """Return a "; did you mean ...?" suffix for an error message, or "" if no name is similar."""
    return "".join(
        f"; did you mean {candidate!r}?" for candidate in find_similar_names(name, valid_names)
    )


class TagSuggester:
    """Suggests from thousands of tags by comparing only neighbours in prefix and suffix order."""

    def __init__(self, valid_names: Iterable[str]) -> None:
        self._tag_by_folded_name = {tag.casefold(): tag for tag in valid_names}
        self._by_prefix = sorted(self._tag_by_folded_name)
        self._by_suffix = sorted(tag[::-1] for tag in self._tag_by_folded_name)

    def find_nearest(self, tag: str) -> str | None:
        tag = tag.casefold()
        by_suffix = (candidate[::-1] for candidate in _get_neighbours(tag[::-1], self._by_suffix))
        return self._tag_by_folded_name.get(
            _find_most_similar(tag, (*_get_neighbours(tag, self._by_prefix), *by_suffix))
        )


def _get_neighbours(tag: str, sorted_tags: list[str]) -> list[str]:
    index = bisect.bisect(sorted_tags, tag)
    return sorted_tags[max(index - _NEIGHBOUR_COUNT, 0) : index + _NEIGHBOUR_COUNT]


@functools.lru_cache(4096)  # the page polls every few seconds
def _find_most_similar(tag: str, candidates: tuple[str, ...]) -> str:
    return "".join(find_similar_names(tag, candidates, cutoff=_TAG_SIMILARITY))
