"""`tapcast.backtest`, and the implementation that it shares with the command."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Unpack
from zoneinfo import ZoneInfo

from tapcast.backtesting.backtest import BacktestPlan
from tapcast.backtesting.jobs import ProgressCallback
from tapcast.library.result import BacktestResult
from tapcast.tables.arguments import (
    DurationArgument,
    HistoryArguments,
    NamesArgument,
    Tables,
    TimeArgument,
    add_zone_offset,
    build_file_options,
    check_argument_names,
    find_frame_zone,
)
from tapcast.tables.dataset import read_dataset
from tapcast.tables.option_names import use_python_option_names
from tapcast.tables.option_values import to_text
from tapcast.tables.options import FileOptions
from tapcast.tables.summary import ReadingSummary


def backtest(
    readings: Tables,
    target: NamesArgument | None = None,
    *,
    lab: Tables = None,
    lab_delay: DurationArgument | Mapping[str | None, DurationArgument] | None = None,
    freeze_after: TimeArgument | None = None,
    tolerance: float | None = None,
    **options: Unpack[HistoryArguments],
) -> BacktestResult:
    """Replay a history in time order through the service's engine, and score it.

    Each lab result is predicted from only what would have been known by then. The numbers are
    those of `tapcast backtest` on the same data.

    Parameters
    ----------
    readings
        A pandas or Polars frame, or the path of a CSV or Excel file. A list of them, or a dict of
        frames by name, is merged by time. Times are in a column or in the index. NaN, NaT and
        None are empty cells.
    target
        The column of lab results, or a list of them. `spec` may name it instead.
    lab
        The lab's own table or tables, if its results are not among the readings.
    lab_delay
        How long after its sample a result is known: "45min", a timedelta, or a dict by target.
        With none, results are known at once, which is optimistic. With no times, it counts rows.
    freeze_after
        Learn no result sampled after this time, and score only those.
    tolerance
        The largest error that is a hit. It changes the hit rate alone.
    inputs, ignore
        The columns to use, or not to use. By default, every other column of numbers is an input.
    category
        Inputs of labels, such as a taphole or a grade.
    formula
        Derived inputs, as in {"ratio": "coal / blast"}.
    horizon
        How far ahead to predict, or a list of such durations.
    model, window
        The model kind, or several to compare; and how many samples it learns from. A longer
        window is slower, and follows a drifting plant less closely.
    spec
        A spec as a dict, or the path of one. The other arguments override it.
    timezone
        The IANA zone of times that have none. Zone-aware columns do not need it.
    start, end
        The period to read: the command's --from and --to.
    **options
        Any other option of the command, with _ for -. One that can be repeated takes a list, and
        NAME=VALUE is a dict, as in shift={"stoves": "1h"}.

    Examples
    --------
    >>> import tapcast
    >>> from tapcast.simulator import FURNACE, table
    >>> result = tapcast.backtest(table(FURNACE, 600), target="si", lab_delay="40min")
    >>> result.scores["verdict"].to_list()
    ['better']
    """
    check_argument_names(options, HistoryArguments)
    with use_python_option_names():
        arguments = {"target": target, "lab": lab, "lab_delay": lab_delay, **options}
        freeze_text = None if freeze_after is None else to_text(freeze_after)
        result = run_backtest(
            build_file_options(readings, arguments, "readings"), freeze_text, tolerance
        )
    for text in result.warnings:
        warnings.warn(text, stacklevel=2)
    return result


def run_backtest(
    options: FileOptions,
    freeze_after: str | None,
    tolerance: float | None,
    on_read: Callable[[ReadingSummary], object] = lambda _: None,
    start_progress: Callable[[str, int], ProgressCallback] = lambda *_: lambda: None,
) -> BacktestResult:
    """Read the data, pass its summary to `on_read`, and run the backtest.

    `start_progress` takes each replay's label and step count, and returns a per-step callback.
    """
    dataset = read_dataset(options)
    if not dataset.zone and (zone := find_frame_zone([*options.files, *options.lab])):
        freeze_after = freeze_after and add_zone_offset(freeze_after, zone)
        dataset = replace(dataset, zone=zone.key if isinstance(zone, ZoneInfo) else None)
    plan = BacktestPlan.from_options(
        dataset, options, freeze_after=freeze_after, tolerance=tolerance
    )
    on_read(dataset.summary)
    return BacktestResult(
        plan.run(lambda name: start_progress(name, len(dataset.results))), options
    )
