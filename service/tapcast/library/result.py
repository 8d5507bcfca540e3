"""The public result of `tapcast.backtest`."""

import io
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import narwhals as nw
import polars as pl
from pydantic_core import to_jsonable_python
from rich.console import Console

from tapcast.backtesting.backtest import PREDICTION_COLUMNS, Backtest
from tapcast.backtesting.output import render_terminal_output, write_csv
from tapcast.backtesting.output_paths import check_output_paths
from tapcast.backtesting.result import TargetResult
from tapcast.errors import BadInputError
from tapcast.tables.arguments import FilePath
from tapcast.tables.options import FileOptions
from tapcast.tables.readers.frames import FrameGrid
from tapcast.web.assets import get_template_environment
lazy from tapcast.reports.backtest import write_report

_NUMERIC_COLUMNS = ("actual", "predicted", "lower", "upper", "last", "baseline")
_CONSOLE_WIDTH = 100  # in characters


class BacktestResult:
    """The result of `tapcast.backtest`. Print it, or display it in a notebook.

    Its frames use the input's library, pandas or Polars. For file input they use Polars.

    Examples
    --------
    >>> import tapcast
    >>> from tapcast.simulator import FURNACE, table
    >>> result = tapcast.backtest(table(FURNACE, 300), target="si", lab_delay="40min")
    >>> result.predictions.columns[:4]
    ['time', 'target', 'actual', 'predicted']
    >>> result.report("report.html")
    >>> tapcast.SoftSensor(result.spec).spec["lab_delay"]
    '40min'
    """

    def __init__(self, backtest: Backtest, options: FileOptions) -> None:
        self._backtest, self._paths = backtest, options.paths
        frames = (
            source for source in (*options.files, *options.lab) if isinstance(source, FrameGrid)
        )
        self._library = next((source.library for source in frames), nw.Implementation.POLARS)

    @cached_property
    def predictions(self) -> Any:
        """A row for each lab result, target, horizon and model, with the columns of `--out`.

        Times are in the readings' zone, and have none if those had none.
        """
        dataset = self._backtest.plan.dataset
        kinds: dict[str, Any] = dict.fromkeys(_NUMERIC_COLUMNS, pl.Float64()) | {
            "scored": pl.Boolean()
        }
        kinds |= {"time": pl.Int64()} if dataset.row_numbered else {}
        schema = {name: kinds.get(name, pl.String()) for name in PREDICTION_COLUMNS}
        frame = pl.DataFrame(list(self._backtest.iter_prediction_rows()), schema, orient="row")
        if dataset.row_numbered:
            return self._to_native(frame)
        times = frame["time"].str.to_datetime("%Y-%m-%dT%H:%M:%S%.fZ", time_unit="us")
        native = nw.from_native(self._to_native(frame.with_columns(times)), eager_only=True)
        if not dataset.lacks_zone:
            in_utc = nw.col("time").dt.replace_time_zone("UTC")
            native = native.with_columns(in_utc.dt.convert_time_zone(dataset.zone or "UTC"))
        return native.to_native()

    @cached_property
    def scores(self) -> Any:
        """A row for each target, horizon and model: its errors, gain and verdict."""
        return self._build_frame(
            [_build_score_row(entry.result) for entry in self._backtest.evaluations]
        )

    @cached_property
    def inputs(self) -> Any:
        """A row for each target and input: sign, lag, usable fraction, cost to drop, and advice.

        Inputs whose `advice` is `could_go` can all be dropped together. The first access is slow.
        """
        return self._build_frame([vars(entry) for entry in self._backtest.inputs])

    @property
    def spec(self) -> dict[str, Any]:
        """The first model's spec, as `SoftSensor` and the service take it."""
        plan = self._backtest.plan
        zone = {"timezone": plan.dataset.zone} if plan.dataset.zone else {}
        return plan.specs[0].to_json() | zone

    @property
    def warnings(self) -> list[str]:
        """Warnings about data that may have been misread, or may bias the scores."""
        return self._backtest.plan.dataset.summary.warnings

    def to_dict(self) -> dict[str, Any]:
        """Return the document that the command's `--json` prints."""
        return dict(to_jsonable_python(self._backtest.to_document()))

    def to_csv(self, file: FilePath) -> None:
        """Write the predictions to `file` as `--out` does, in a form that Excel opens safely."""
        with self._validate_output_path(file) as path:
            write_csv(path, self._backtest)

    def report(self, file: FilePath, *, audit: bool = False) -> None:
        """Write one HTML `file` with charts. `audit` adds the emissions audit table."""

        with self._validate_output_path(file) as path:
            write_report(path, self._backtest, audit=audit)

    def show(self, console: Console | None = None) -> None:
        """Print the assumptions and scores as the command does, to a Rich `console` if given."""
        console = console or Console(force_jupyter=False)
        console.width = max(console.width, _CONSOLE_WIDTH)
        for renderable in render_terminal_output(self._backtest):
            console.print(renderable, markup=False, highlight=False, emoji=False, soft_wrap=True)

    def __repr__(self) -> str:
        text = io.StringIO()
        self.show(Console(file=text, width=_CONSOLE_WIDTH, color_system=None, force_jupyter=False))
        return f"{self._backtest.plan.dataset.summary}\n{text.getvalue().rstrip()}"

    def _repr_html_(self) -> str:
        backtest = self._backtest
        return (
            get_template_environment()
            .get_template("notebook.html")
            .render(
                results=[entry.result for entry in backtest.evaluations],
                assumed=backtest.assumptions,
                read=backtest.plan.dataset.summary,
            )
        )

    @contextmanager
    def _validate_output_path(self, file: FilePath) -> Iterator[Path]:
        check_output_paths(self._paths, {"file": Path(file)})
        try:
            yield Path(file)
        except OSError as error:
            raise BadInputError(f"cannot write {file}: {error.strerror}") from None

    def _build_frame(self, rows: Sequence[Mapping[str, object]]) -> Any:
        frame = pl.DataFrame(rows, infer_schema_length=None)
        return self._to_native(frame.cast({pl.Null: pl.Float64}))

    def _to_native(self, frame: pl.DataFrame) -> Any:
        if self._library is nw.Implementation.POLARS:
            return frame
        # Convert through NumPy, because Polars' `to_pandas` needs PyArrow.
        columns = {series.name: series.to_numpy(writable=True) for series in frame}
        return nw.from_dict(columns, backend=self._library).to_native()  # type: ignore[arg-type]


def _build_score_row(result: TargetResult) -> dict[str, object]:
    baseline, gain = result.baseline, result.gain
    return {
        "target": result.target,
        "horizon": result.horizon,
        "model": result.model,
        **vars(result.scores),
        "coverage": result.intervals.coverage,
        "good": result.statuses.get("good", 0) / max(result.results, 1),
        "baseline": baseline and baseline.name,
        "baseline_rmse": baseline and baseline.rmse,
        "gain": gain and gain.value,
        "gain_lower": gain and gain.lower,
        "gain_upper": gain and gain.upper,
        "verdict": result.verdict,
    }
