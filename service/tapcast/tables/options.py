"""The options for reading tables, each declared once for the commands and the Python API."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from datetime import tzinfo
from pathlib import Path
from typing import Any, Literal, Protocol

from tapcast.tables import option_values as values
from tapcast.tables.option_names import attribute_errors_to
from tapcast.tables.option_values import Converter, Duration, NamedValue, Names

DateOrder = Literal["dmy", "mdy", "ymd"]
DecimalMark = Literal["point", "comma"]
RepeatedHour = Literal["first", "second", "skip"]


class InMemoryTable(Protocol):
    """A frame that is read in place of a file."""

    zone: tzinfo | None


type Source = Path | InMemoryTable


@dataclass(frozen=True)
class OptionDefinition:
    """How an option's value is converted, and how a command presents it."""

    convert: Converter[Any]
    text_type: Any  # what the command line parses, where a list is a repeatable option
    metavar: str | None
    help: str


def _define(
    default: Any, convert: Converter[Any], text_type: Any, metavar: str | None, help: str
) -> Any:
    definition = OptionDefinition(convert, text_type, metavar, help)
    return field(default=default, metadata={"definition": definition})


def _define_text(metavar: str, help: str) -> Any:
    return _define(None, values.to_single_text, str, metavar, help)


def _define_names(metavar: str, help: str) -> Any:
    return _define((), values.to_names, str, metavar, help)


def _define_choice(literal_type: Any, help: str) -> Any:
    return _define(None, values.build_choice_converter(literal_type), literal_type, None, help)


def _define_repeatable(metavar: str, help: str, convert: Converter[Any] = values.to_texts) -> Any:
    return _define((), convert, list[str], metavar, help)


_to_conditions = values.build_named_converter(values.to_stripped_text, required_form="COLUMN=VALUE")
_to_formulas = values.build_named_converter(values.to_stripped_text, required_form="NAME=EXPR")
_to_time_columns = values.build_named_converter(values.to_names, is_name_list=True)
_to_shifts = values.build_named_converter(values.to_shift)
_to_delays = values.build_named_converter(values.to_duration)


@dataclass(frozen=True)
class FileOptions:
    """Typed option values. The constructor converts text and Python objects; None is the
    default.
    """

    files: tuple[Source, ...] = _define(
        (), values.to_tuple, list[Path], "FILE", "CSV, TSV or Excel files, merged by time."
    )
    targets: Names = _define_repeatable("COL", "A column of lab results. Repeatable.")
    inputs: Names = _define_names("A,B", "Default: every other numeric column.")
    ignore: Names = _define_names("A,B", "Columns that are not inputs.")
    categories: Names = _define_repeatable(
        "COL", "An input of labels, such as a taphole. Repeatable."
    )
    formulas: tuple[NamedValue[str], ...] = _define_repeatable(
        "NAME=EXPR", "A derived input: ratio=coal/blast. Repeatable.", _to_formulas
    )
    id: str | None = _define_text("COL", "The tap or sample number.")
    where: tuple[NamedValue[str], ...] = _define_repeatable(
        "COL=VALUE", "Keep only these rows. Repeatable.", _to_conditions
    )
    sheet: Names = _define_repeatable("NAME", "A sheet of FILE. Repeatable.")
    block: Names = _define_repeatable(
        "NAME", "The unit to read, where several are stacked in one table. Repeatable."
    )
    long: Names = _define_names(
        "TAG,VALUE[,QUALITY]", "The columns of a table with one row for each tag and time."
    )
    good: tuple[str, ...] = _define_repeatable("VALUE", "The quality that means good. Repeatable.")
    missing: tuple[str, ...] = _define_repeatable(
        "TEXT", "A code that means a missing value. Repeatable."
    )
    keep: tuple[float, ...] = _define(
        (),
        values.to_floats,
        list[float],
        "NUMBER",
        "A real value that resembles a missing-value code.",
    )
    every_value: Names = _define_repeatable(
        "COL", "This target's equal values are separate results. Repeatable."
    )
    decimal: DecimalMark | None = _define_choice(
        DecimalMark, "The decimal mark, where 1,234 is ambiguous."
    )
    encoding: str | None = _define_text("NAME", "A text file's encoding, such as cp1251.")
    separator: str | None = _define_text("SIGN", "A text file's separator: , ; | tab or space.")

    time: tuple[NamedValue[Names], ...] = _define_repeatable(
        "[NAME=]COL[,COL]", "The time columns. Default: detected.", _to_time_columns
    )
    timezone: str | None = _define_text("ZONE", "The zone of times with no offset: Asia/Shanghai.")
    date_order: DateOrder | None = _define_choice(
        DateOrder, "The date order, where 01/02 is ambiguous."
    )
    repeated_hour: RepeatedHour | None = _define_choice(
        RepeatedHour, "How to read a time that occurs twice when the clocks go back."
    )
    start: str | None = _define_text("TIME", "Read nothing before this time.")
    end: str | None = _define_text("TIME", "Read only what is before this time.")
    shift: tuple[NamedValue[Duration], ...] = _define_repeatable(
        "[NAME=]DURATION", "Added to the readings' times. NAME is a file or sheet.", _to_shifts
    )
    lab_shift: tuple[NamedValue[Duration], ...] = _define_repeatable(
        "[NAME=]DURATION", "Added to the lab results' times.", _to_shifts
    )

    lab: tuple[Source, ...] = _define(
        (), values.to_tuple, list[Path], "FILE", "A file of lab results. Repeatable."
    )
    lab_sheet: Names = _define_repeatable(
        "NAME", "A sheet of lab results, in the lab file or else in FILE. Repeatable."
    )
    lab_time: tuple[NamedValue[Names], ...] = _define_repeatable(
        "[NAME=]COL[,COL]", "The lab table's sample time columns.", _to_time_columns
    )
    lab_long: Names = _define_names(
        "TAG,VALUE[,QUALITY]", "The columns of a lab table with one row for each result."
    )

    lab_delay: tuple[NamedValue[Duration], ...] = _define_repeatable(
        "[TARGET=]DURATION",
        "How long after its sample a result is known: 45min, 2h, 8.",
        _to_delays,
    )
    horizon: tuple[Duration, ...] = _define_repeatable(
        "DURATION,...", "How far ahead to predict: 0,1h,4h. Default: 0.", values.to_durations
    )
    unordered: bool = _define(
        False, values.to_scalar, bool, None, "Rows are independent, as in a calibration."
    )
    models: tuple[str, ...] = _define_repeatable("KIND", "The model kind. Default: auto.")
    window: int | None = _define(
        None, values.to_scalar, int, "N", "How many samples to learn from."
    )
    spec: Path | dict[str, Any] | None = _define(
        None, values.to_spec_source, Path, "FILE", "A spec in JSON or TOML. Options override it."
    )

    def __post_init__(self) -> None:
        for name, definition in OPTION_DEFINITIONS.items():
            value = getattr(self, name)
            with attribute_errors_to(name):
                converted = (
                    getattr(FileOptions, name) if value is None else definition.convert(value)
                )
            object.__setattr__(self, name, converted)

    @property
    def paths(self) -> list[Path]:
        """Every file that is read."""
        return [path for path in (*self.files, *self.lab, self.spec) if isinstance(path, Path)]


OPTION_DEFINITIONS: Mapping[str, OptionDefinition] = frozendict(
    {option.name: option.metadata["definition"] for option in fields(FileOptions)}
)
