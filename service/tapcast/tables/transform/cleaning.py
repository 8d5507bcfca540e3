"""Removal of missing-value codes and of held or interpolated lab results from signals."""

from collections.abc import Iterable

import numpy as np

from tapcast.tables.diagnostics.missing_value_codes import find_missing_value_codes
from tapcast.tables.diagnostics.original_samples import detect_original_samples
from tapcast.tables.names import NameIndex, split_names
from tapcast.tables.option_names import format_option
from tapcast.tables.options import FileOptions
from tapcast.tables.summary import format_count
from tapcast.tables.transform.merging import Signals
from tapcast.tables.transform.signals import Signal
from tapcast_solvers.samples import Floats


def mask_missing_value_codes(signals: Signals, options: FileOptions) -> None:
    """Mark missing-value codes in `signals` as BAD in place, and add warnings.

    Pass either lab or reading signals: a code in one signal is evidence for the others.
    """
    detection = find_missing_value_codes(
        {name: _concatenate_values(table_signals) for name, table_signals in signals.items()}
    )
    signals_by_code: dict[float, list[Signal]] = {}
    for name, table_signals in signals.items():
        for code in (code for code in detection[name].confirmed if code not in options.keep):
            signals_by_code.setdefault(code, []).append(table_signals[0])
            for signal in table_signals:
                signal.exclude_cells(signal.values == code, f"the marker {code:g}")
        if (suspect := detection[name].suspected) is not None and suspect not in options.keep:
            count = np.sum(_concatenate_values(table_signals) == suspect)
            missing = format_option("missing", f"{suspect:g}")
            table_signals[0].table.summary.warnings.append(
                f"{table_signals[0].name} is {suspect:g} in {count:,} rows, far from its other "
                "values; "
                f"if that means no value, give {missing}"
            )
    for code, affected_signals in signals_by_code.items():
        affected_signals[0].table.summary.warnings.append(
            f"{code:g} lies apart from all other values of "
            f"{', '.join(s.name for s in affected_signals)}, "
            f"and is taken to mean no value; confirm with {format_option('missing', f'{code:g}')}, "
            "or "
            f"learn it with {format_option('keep', f'{code:g}')}"
        )


def resolve_every_value_targets(targets: Signals, options: FileOptions) -> set[str]:
    """Return the targets named in `options.every_value`, by target name or column name."""
    target_by_name = {
        signal.name: name for name, table_signals in targets.items() for signal in table_signals
    }
    target_by_name |= {name: name for name in targets}
    names = NameIndex(target_by_name, "target", "this command")
    requested_names = split_names(options.every_value, target_by_name)
    return {target_by_name[names.require(name, "every_value")] for name in requested_names}


def drop_filled_results(name: str, table_signals: list[Signal]) -> bool:
    """Set held or interpolated values of target `name` to NaN. Return True if any were set."""
    values = _concatenate_values(table_signals)
    times = np.concatenate(
        [signal.table.times[signal.rows] + signal.table.lab_shift for signal in table_signals]
    )
    order = np.lexsort([np.concatenate([signal.rows for signal in table_signals]), times])
    order = order[np.isfinite(values[order])]
    detection = detect_original_samples(times[order], values[order])
    if not detection.fill_methods:
        return False
    is_filled = np.zeros(len(values), np.bool_)
    is_filled[order[~detection.mask]] = True
    ends = np.cumsum([len(signal.values) for signal in table_signals])
    for signal, cells in zip(table_signals, np.split(is_filled, ends[:-1]), strict=True):
        signal.exclude_cells(cells, " or ".join(detection.fill_methods), fill_value=np.nan)
    table_signals[0].table.summary.warnings.append(
        f"{name} is {' and '.join(detection.fill_methods)}, so its {len(order):,} values count as "
        f"{format_count(int(detection.mask.sum()), 'lab result')}; if each is a result of its own, "
        "give "
        f"{format_option('every_value', name)}"
    )
    return True


def _concatenate_values(table_signals: Iterable[Signal]) -> Floats:
    first, *others = (signal.values for signal in table_signals)
    return np.concatenate([first, *others]) if others else first
