"""Opening of the files, sheets and frames that `FileOptions` names."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from tapcast.errors import BadInputError
from tapcast.tables.missing_options import MissingOptionError
from tapcast.tables.names import NameIndex, normalize_name, split_names
from tapcast.tables.option_names import OptionError, format_option
from tapcast.tables.options import FileOptions, Source
from tapcast.tables.parsing.grid import Grid
from tapcast.tables.parsing.header import read_header
from tapcast.tables.parsing.table import Table, read_table
from tapcast.tables.readers.frames import FrameGrid
from tapcast.tables.readers.text_files import TextGrid
from tapcast.tables.readers.workbooks import SIGNATURES, SheetGrid, open_sheets
from tapcast.tables.summary import format_truncated_list


@dataclass(frozen=True)
class OpenedTable:
    """A table, its role (lab or readings), and the aliases by which options refer to it."""

    table: Table
    is_lab: bool
    aliases: list[str]  # most specific first


@dataclass(frozen=True)
class _SourceFile:
    aliases: list[str]
    name: str  # in messages
    grid: TextGrid | FrameGrid | None  # None for a workbook
    sheets: list[SheetGrid]

    def find_sheets(self, sheet_names: Sequence[str]) -> list[SheetGrid]:
        by_name = {sheet.name: sheet for sheet in self.sheets}
        matches = map(NameIndex(by_name, "sheet", self.name).find, sheet_names)
        return [by_name[name] for name in dict.fromkeys(matches) if name is not None]


def open_tables(
    options: FileOptions, inputs: Collection[str], targets: Collection[str]
) -> list[OpenedTable]:
    """Open the reading tables and then the lab tables, each in the order given.

    The names in `inputs` and `targets` help to select sheets and detect headers.
    """
    paths = dict.fromkeys([*options.files, *options.lab])
    name_counts = Counter(path.name for path in paths if isinstance(path, Path))
    opened = {path: _open_source(path, name_counts, options) for path in paths}
    files = [opened[path] for path in dict.fromkeys(options.files)]
    lab_files = [opened[path] for path in dict.fromkeys(options.lab)]
    if options.lab_sheet and not any(file.sheets for file in lab_files):
        _require_sheets(files, options.lab_sheet, "lab_sheet")
        lab_files += [file for file in files if file.find_sheets(options.lab_sheet)]
    if not lab_files and (options.lab_time or options.lab_long):
        raise BadInputError(
            f"{format_option('lab_time')} and {format_option('lab_long')} need "
            f"{format_option('lab')} or {format_option('lab_sheet')}"
        )
    expected_names = [*targets, *split_names(options.lab_long or options.long)]
    labs = _read_tables(lab_files, "lab_sheet", options.lab_sheet, expected_names, used_sources=[])
    time_names = [name for entry in options.time for name in entry.value]
    expected_names = [*inputs, *split_names([*time_names, *options.long])]
    used_sources = [lab.table.summary.source for lab in labs]
    return (
        _read_tables(
            files,
            "sheet",
            options.sheet,
            expected_names if labs else [*expected_names, *targets],
            used_sources,
        )
        + labs
    )


def _open_source(path: Source, name_counts: Counter[str], options: FileOptions) -> _SourceFile:
    """Open `path`. It is named by its full path if `name_counts` shows a duplicate name."""
    if not isinstance(path, Path):
        assert isinstance(path, FrameGrid)
        return _SourceFile([path.source], path.source, path, [])
    name = path.name if name_counts[path.name] == 1 else str(path)
    aliases = [str(path), path.name, path.stem]
    try:
        data = path.read_bytes()
    except OSError as error:
        raise BadInputError(f"cannot read {path}: {error.strerror}") from None
    # Detect the format by content, because many ".xls" files are text.
    if data.startswith(SIGNATURES):
        return _SourceFile(aliases, name, None, open_sheets(data, name))
    return _SourceFile(aliases, name, TextGrid(data, name, options), [])


def _require_sheets(files: list[_SourceFile], sheet_names: Sequence[str], field: str) -> None:
    """Raise BadInputError unless each of `sheet_names` is in at least one of `files`."""
    workbooks = [file for file in files if not file.grid]
    if sheet_names and not workbooks:
        kind = "frame" if isinstance(files[0].grid, FrameGrid) else "text file"
        raise OptionError(field, f"{files[0].name} is a {kind}, and has no sheets")
    sheets = dict.fromkeys(sheet.name for workbook in workbooks for sheet in workbook.sheets)
    for name in sheet_names:
        if not any(workbook.find_sheets([name]) for workbook in workbooks):
            NameIndex(
                sheets, "sheet", format_truncated_list(workbook.name for workbook in workbooks)
            ).require(name, field)


def _read_tables(
    files: list[_SourceFile],
    field: str,
    sheet_names: Sequence[str],
    expected_names: list[str],
    used_sources: list[str],
) -> list[OpenedTable]:
    """Read `sheet_names` from each file, or else its one table not in `used_sources`."""
    _require_sheets(files, sheet_names, field)
    tables = []
    for file in files:
        all_grids: list[Grid] = [file.grid] if file.grid else [s for s in file.sheets if s.visible]
        unused_grids = [grid for grid in all_grids if grid.source not in used_sources] or all_grids
        choices: list[list[Grid]] = [[sheet] for sheet in file.find_sheets(sheet_names)]
        for grids in choices or [unused_grids]:
            grid, table = _select_table(grids, file, field, expected_names)
            sheet = [grid.source, grid.name] if isinstance(grid, SheetGrid) else []
            aliases = [*sheet, *file.aliases]
            tables.append(OpenedTable(table, field == "lab_sheet", aliases))
    return tables


def _select_table(
    grids: list[Grid], file: _SourceFile, field: str, expected_names: list[str]
) -> tuple[Grid, Table]:
    matches = (
        grid.header if isinstance(grid, FrameGrid) else read_header(grid, expected_names)
        for grid in grids
    )
    headers = [header for header in matches if header]
    if not headers:
        source_name = grids[0].source if len(grids) == 1 else file.name
        raise BadInputError(f"{source_name} has no rows of data")
    normalized_names = set(map(normalize_name, expected_names))
    matching_headers = [
        header for header in headers if normalized_names & set(map(normalize_name, header.names))
    ] or headers
    if len(matching_headers) > 1:
        sheets = [
            sheet.name for sheet in file.sheets if any(h.grid is sheet for h in matching_headers)
        ]
        raise MissingOptionError(
            f"{file.name} has data on the sheets {format_truncated_list(sheets, 12)}; give "
            f"{format_option(field)} for "
            "each one that is meant",
            **{field: (sheets[0],)},
        )
    table = read_table(matching_headers[0])
    if not len(table.lines):
        raise BadInputError(f"{table.summary.source} has no rows of data")
    return matching_headers[0].grid, table
