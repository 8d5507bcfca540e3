"""Case- and whitespace-insensitive lookup of column, tag and sheet names."""

import unicodedata
from collections.abc import Collection, Iterable

from tapcast.errors import BadInputError
from tapcast.schema.suggestions import find_similar_names
from tapcast.tables.option_names import OptionError, format_option
from tapcast.tables.option_values import NamedValue
from tapcast.tables.summary import format_truncated_list


def normalize_name(name: str) -> str:
    """Return `name` with Unicode form (NFKC), letter case and whitespace normalised."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


class NameIndex:
    """An index of the column, tag or sheet names of one source."""

    def __init__(self, names: Iterable[str], noun: str, source: str) -> None:
        self._noun, self._source = noun, source
        self._by_normalized_name: dict[str, list[str]] = {}
        for name in names:
            self._by_normalized_name.setdefault(normalize_name(name), []).append(name)

    def find(self, raw_name: str) -> str | None:
        matches = self._by_normalized_name.get(normalize_name(raw_name), [])
        if raw_name.strip() in matches:
            return raw_name.strip()
        if len(matches) > 1:
            raise BadInputError(
                f"{raw_name!r} could be any of {format_truncated_list(matches)} in {self._source}"
            )
        return matches[0] if matches else None

    def require(self, raw_name: str, field: str) -> str:
        """Return the name matching `raw_name`, or raise BadInputError for option `field`."""
        if (name := self.find(raw_name)) is not None:
            return name
        normalized = normalize_name(raw_name)[:200]
        suggestions = find_similar_names(normalized, self._by_normalized_name, 3)
        suggestions += [
            name
            for name in self._by_normalized_name
            if normalized in name and name not in suggestions
        ]
        choices = format_truncated_list(
            (self._by_normalized_name[name][0] for name in suggestions or self._by_normalized_name),
            12,
        )
        raise OptionError(
            field,
            f"{self._source} has no {self._noun} {raw_name!r}; "
            f"{'the nearest are' if suggestions else 'it has'} {choices}",
        )


def split_names(entries: Iterable[str], known_names: Collection[str] = ()) -> list[str]:
    """Split each "A,B" in `entries` at commas, except inside `known_names` such as "Temp, top"."""
    return [name for entry in entries for name in _split_entry(entry, known_names) if name]


def _split_entry(entry: str, known_names: Collection[str]) -> list[str]:
    parts = entry.split(",")
    with_commas = {normalize_name(name) for name in known_names if "," in name}
    names = []
    while parts:
        sizes = (n for n in (4, 3, 2) if normalize_name(",".join(parts[:n])) in with_commas)
        size = next(sizes, 1)
        names.append(",".join(parts[:size]).strip())
        del parts[:size]
    return names


def resolve_named_values[T](
    entries: Iterable[NamedValue[T]], names: NameIndex, field: str
) -> dict[str | None, T]:
    """Return the values of option `field` by their names in `names`; the default's key is None."""
    values: dict[str | None, T] = {}
    for entry in entries:
        name = None if entry.name is None else names.require(entry.name, field)
        if name in values:
            qualifier = f"for {name}" if name else "with no NAME="
            raise BadInputError(f"{format_option(field)} is given twice {qualifier}; give it once")
        values[name] = entry.value
    return values
