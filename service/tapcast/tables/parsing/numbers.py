"""Parsing of numeric cells, with locale-specific separators, units and detection limits."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self, get_args

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tapcast.schema.censoring import QUALIFIER_PATTERNS, CensoredValue
from tapcast.tables.missing_options import MissingOptionError
from tapcast.tables.option_names import format_option
from tapcast.tables.options import DecimalMark
from tapcast.tables.parsing.columns import Column, factorize
from tapcast_solvers.samples import Floats

_EXPONENT = r"([eE][-+]?[0-9]+)?$"
# A number whose single separator may be a decimal mark or a thousands separator.
_AMBIGUOUS_NUMBER = r"^[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}" + _EXPONENT
# Maps a decimal mark to its thousands separator and the pattern of a grouped number.
_GROUPED = {
    ".": (",", r"^[-+]?[1-9][0-9]{0,2}(,[0-9]{2,3})*,[0-9]{3}(\.[0-9]*)?" + _EXPONENT),
    ",": (".", r"^[-+]?[1-9][0-9]{0,2}(\.[0-9]{3})+(,[0-9]*)?" + _EXPONENT),
}
_SAMPLE_CELLS = 500  # leading cells, which usually reveal the decimal mark
_UNIT = r"^[-+]?[\d.,]+(\s*[%°]\S*|\s+[^\d\s]\S*)$"
_STATES = {"true": 1.0, "false": 0.0, "on": 1.0, "off": 0.0}


@dataclass(frozen=True)
class ParsedNumbers:
    """A column read as numbers, with what was assumed to read it."""

    values: Floats  # NaN where the cell is empty or is not a number
    assumptions: tuple[str, ...] = ()
    qualifiers: NDArray[np.object_] | None = None  # of each cell; None if no cell is censored


@dataclass(frozen=True)
class _Numerals:
    """Texts and their values, for those with at most one separator, read as a decimal mark."""

    text: pl.Series
    number: pl.Series
    comma: pl.Series  # True where the text parsed with a comma as its decimal mark

    @classmethod
    def from_text(cls, text: pl.Series) -> Self:
        number = text.cast(pl.Float64, strict=False)
        is_unparsed = number.is_null() & text.is_not_null()
        if is_unparsed.any():
            pointed = text.filter(is_unparsed).str.replace(",", ".", literal=True)
            number.scatter(is_unparsed.arg_true(), pointed.cast(pl.Float64, strict=False))
        return cls(text, number, is_unparsed & number.is_not_null())

    def replace_rows(self, rows: pl.Series, others: Self, codes: pl.Series) -> Self:
        """Return a copy with `rows` replaced by the entries of `others` at indices `codes`."""
        pairs = zip(vars(self).values(), vars(others).values(), strict=True)
        return type(self)(
            *(current.clone().scatter(rows, new.gather(codes)) for current, new in pairs)
        )

    def detect_decimal_marks(self) -> set[DecimalMark]:
        """Return the decimal marks used by the unambiguous numbers."""

        def is_mark_used(mark: DecimalMark) -> bool:
            texts = self.text.filter(self._match_mark(mark))
            parts = filter(len, (texts.head(_SAMPLE_CELLS), texts.slice(_SAMPLE_CELLS)))
            return any(
                (p.str.contains("[.,]") & ~p.str.contains(_AMBIGUOUS_NUMBER)).any() for p in parts
            )

        return set(filter(is_mark_used, get_args(DecimalMark)))

    def find_ambiguous_rows(self, mark: DecimalMark) -> pl.Series:
        """Return the rows where `mark` may be a decimal mark or a thousands separator."""
        rows = self._match_mark(mark)
        return rows.arg_true().filter(self.text.filter(rows).str.contains(_AMBIGUOUS_NUMBER))

    def _match_mark(self, mark: DecimalMark) -> pl.Series:
        return self.comma if mark == "comma" else self.number.is_not_null() & ~self.comma


def parse_plain_numbers(cells: pl.Series) -> pl.Series:
    """Parse `cells` with a decimal point or comma and no grouping; other cells become null."""
    return _Numerals.from_text(cells).number


def match_values(cells: pl.Series, values: Iterable[str]) -> pl.Series:
    """Return a mask of `cells` equal to one of `values`, ignoring case and number format."""

    def normalize_texts(texts: pl.Series) -> pl.Series:
        text = texts.str.normalize("NFKC").str.strip_chars().str.to_lowercase()
        number = parse_plain_numbers(text).cast(pl.String)
        # A float cannot tell longer numbers apart.
        return number.set(text.str.len_chars().fill_null(0) > 15, None).fill_null(text)

    expected = normalize_texts(pl.Series(list(values), dtype=pl.String))
    possible = (
        parse_plain_numbers(cells).is_in(parse_plain_numbers(expected).implode()).fill_null(True)
    )
    texts = cells.filter(possible).unique()
    return cells.is_in(texts.filter(normalize_texts(texts).is_in(expected.implode())).implode())


def _strip_decorations(cells: pl.Series) -> pl.Series:
    """Remove currency signs and spreadsheet quotes, and normalise Unicode digits and signs."""
    return (
        cells.str.normalize("NFKC")
        .str.replace(r"[$€£¥] ?", "")
        .str.replace_all("−", "-", literal=True)
        .str.replace(r"""^(?:'|=")([^"]*)"?$""", "$1")
    )


def _strip_qualifiers_and_grouping(cells: pl.Series) -> pl.Series:
    """Remove a leading < or > sign, and unambiguous thousands separators."""
    text = cells.str.replace("|".join(QUALIFIER_PATTERNS.values()), "").str.replace_all(
        r"[ '’](\d{3})", "$1"
    )
    is_unambiguous = ~text.str.contains(_AMBIGUOUS_NUMBER)
    for decimal, (thousands, pattern) in _GROUPED.items():
        rows = (is_unambiguous & text.str.contains(pattern)).arg_true()
        digits = text.gather(rows).str.replace_all(thousands, "", literal=True)
        # Append the decimal mark that the grouping implies, as in 1,234,567.
        text = text.scatter(rows, digits.str.replace(r"^([-+]?\d+)([eE]|$)", f"${{1}}{decimal}$2"))
    return text


class NumberReader:
    """Parses one table's numeric columns, using all of them to disambiguate 1,234 and 1.234."""

    def __init__(self, columns: Iterable[Column], mark: DecimalMark | None) -> None:
        self._explicit_mark = mark
        texts = (cells.text for cells in columns if "text" in cells.cells.columns)
        samples = [text.drop_nulls().head(_SAMPLE_CELLS) for text in texts]
        text = _strip_qualifiers_and_grouping(
            _strip_decorations(pl.concat([pl.Series(dtype=pl.String), *samples]).unique())
        )
        self._table_marks = _Numerals.from_text(text).detect_decimal_marks()

    def read(self, name: str, column: Column) -> ParsedNumbers:
        numeric_cells = column.get_cells_of_type("number")
        if "text" not in column.cells.columns:
            return ParsedNumbers(numeric_cells.to_numpy(writable=True))
        numbers = self._parse(name, column.text, numeric_cells)
        if numeric_cells.count():
            np.copyto(
                numbers.values,
                numeric_cells.to_numpy(),
                where=numeric_cells.is_not_null().to_numpy(),
            )
        return numbers

    def _parse(self, name: str, cells: pl.Series, numeric_cells: pl.Series) -> ParsedNumbers:
        """Parse the text `cells` of a column whose already numeric cells are `numeric_cells`.

        Handles booleans, unit suffixes, currency signs and detection limits.
        """
        numerals, assumptions = _Numerals.from_text(cells), list[str]()
        is_unparsed = numerals.number.is_null() & cells.is_not_null()
        if not is_unparsed.any():
            return ParsedNumbers(
                self._resolve_separators(name, numerals, numeric_cells, assumptions),
                tuple(assumptions),
            )
        rows, half = is_unparsed.arg_true(), (cells.count() + numeric_cells.count()) / 2
        texts, codes = factorize(cells.filter(is_unparsed))
        states = texts.str.to_lowercase().replace_strict(_STATES, default=None).gather(codes)
        if states.count() > half:
            values = states.clear(len(cells)).scatter(rows, states).to_numpy(writable=True)
            return ParsedNumbers(values, (f"in {name}, on or true is 1",))
        if not texts.str.contains(r"\p{N}").any():
            return ParsedNumbers(
                self._resolve_separators(name, numerals, numeric_cells, assumptions),
                tuple(assumptions),
            )
        units = texts.str.extract(_UNIT).gather(codes).drop_nulls()
        if len(units) > half and (units == (unit := units.mode().min())).sum() > half:
            texts = texts.str.strip_suffix(str(unit))
            assumptions.append(f"in {name}, {str(unit).strip()!r} after a number is its unit")
        normalized = _strip_decorations(texts)
        numerals = numerals.replace_rows(
            rows, _Numerals.from_text(_strip_qualifiers_and_grouping(normalized)), codes
        )
        values = self._resolve_separators(name, numerals, numeric_cells, assumptions)
        qualifiers = np.full(len(values), None)
        for qualifier, pattern in QUALIFIER_PATTERNS.items():
            has_qualifier = normalized.str.contains(pattern).gather(codes).to_numpy()
            is_censored = has_qualifier & ~np.isnan(values[rows])
            if len(censored_rows := rows.to_numpy()[is_censored]):
                qualifiers[censored_rows] = qualifier
                values[censored_rows] = [
                    CensoredValue(qualifier, limit).substitute
                    for limit in values[censored_rows].tolist()
                ]
                description = "half the limit" if qualifier == "<" else "the limit"
                example = texts[codes[int(is_censored.argmax())]]
                assumptions.append(
                    f"in {name}, a cell such as {example} is {description} ({len(censored_rows):,})"
                )
        return ParsedNumbers(values, tuple(assumptions), qualifiers if any(qualifiers) else None)

    def _resolve_separators(
        self, name: str, numerals: _Numerals, numeric_cells: pl.Series, assumptions: list[str]
    ) -> Floats:
        text, values = numerals.text, numerals.number.to_numpy(writable=True)
        if "comma" not in {self._explicit_mark, *self._table_marks} and not numerals.comma.any():
            return values  # without evidence of decimal commas, a point is the decimal mark
        column_marks = (
            {self._explicit_mark} if self._explicit_mark else numerals.detect_decimal_marks()
        )
        marks = column_marks or self._table_marks
        # A separator groups thousands only if the other is the only decimal mark detected.
        thousands: DecimalMark = "point" if "comma" in marks else "comma"
        if len(marks) < 2 and len(rows := numerals.find_ambiguous_rows(thousands)):
            values[rows] = parse_plain_numbers(text.gather(rows).str.replace("[.,]", ""))
        ambiguous_marks: list[DecimalMark] = ["comma", "point"] if marks == {"comma"} else ["comma"]
        if not column_marks and len(
            rows := pl.concat(map(numerals.find_ambiguous_rows, ambiguous_marks)).sort()
        ):
            example = text[rows[0]]
            column = pl.Series(values, nan_to_null=True).fill_null(numeric_cells)
            if not marks or _is_out_of_scale(column, rows):
                raise MissingOptionError(
                    f"{name}: nothing shows whether {example!r} has decimals or thousands; "
                    f"give {format_option('decimal', 'comma')} or "
                    f"{format_option('decimal', 'point')}",
                    decimal="point",
                )
            assumptions.append(
                f"in {name}, {example} is {values[rows[0]]:g}, going by the other columns"
            )
        return values


def _is_out_of_scale(values: pl.Series, ambiguous_rows: pl.Series) -> bool:
    """Return True if the values at `ambiguous_rows` differ from the rest by over 100 times.

    For example, 1,360 parsed as 1.36 among values near 955.
    """
    sizes = values.abs()
    read = sizes.gather(ambiguous_rows).to_numpy()
    plain = sizes.scatter(ambiguous_rows, None).to_numpy()
    plain = plain[np.isfinite(plain)]
    if not plain.any():
        return False
    # Many large values beside a few small ones are a running plant and its stoppages.
    too_large = len(read) < len(plain) and read.min() > 100 * plain.max()
    return bool(too_large or 100 * np.median(read) < np.median(plain))
