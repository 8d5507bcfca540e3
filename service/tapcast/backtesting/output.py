"""A backtest as text for the terminal, as JSON, and as a CSV file."""

import csv
import itertools
from collections.abc import Iterator
from pathlib import Path

from pydantic_core import to_json
from rich import box
from rich.table import Column, Table
from rich.text import Text

from tapcast.audit.score_text import EXCLUSION_DESCRIPTIONS, format_reason_counts
from tapcast.backtesting.backtest import PREDICTION_COLUMNS, Backtest
from tapcast.backtesting.result import EvaluatedReplay, TargetResult
from tapcast.sensor.scoring.baselines import IMPERATIVE_PHRASES
from tapcast.tables.csv_escaping import escape_formula
from tapcast.web.percent import format_percent
from tapcast_solvers.metrics import Scores


def to_json_text(document: object) -> str:
    """Serialise `document` as ASCII-only JSON, which prints in any console code page."""
    return to_json(document, indent=2, ensure_ascii=True).decode()


def render_terminal_output(backtest: Backtest) -> Iterator[str | Table]:
    yield from (f"Assumed: {line}" for line in backtest.assumptions)
    has_multiple_horizons = len(backtest.plan.specs[0].horizons) > 1
    groups = itertools.groupby(
        backtest.evaluations,
        lambda evaluation: (evaluation.result.target, evaluation.result.horizon),
    )
    for (target, horizon), group in groups:
        models = list(group)
        yield _build_comparison_table(
            f"{target} +{horizon}" if has_multiple_horizons else target, models, backtest.seconds
        )
        for evaluation in models:
            prefix = f"{evaluation.result.model}: " if len(models) > 1 else ""
            yield prefix + "\n".join(_format_remarks(evaluation.result))


def _build_comparison_table(
    title: str, models: list[EvaluatedReplay], seconds: dict[str, float]
) -> Table:
    """Return a table of each model's scores, and the baselines' on the first model's results."""
    table = Table(Column(Text(title)), box=box.SIMPLE_HEAD, pad_edge=False)
    for heading in ("Scored", "RMSE", "MAE", "Hit rate", "Coverage", "Good", "Time"):
        table.add_column(heading, justify="right", no_wrap=True)
    for result in (model.result for model in models):
        good = result.statuses.get("good", 0) / result.results if result.results else None
        fractions = _format_fraction(result.intervals.coverage), _format_fraction(good)
        table.add_row(
            result.model,
            *_format_scores(result.scores),
            *fractions,
            f"{seconds[result.model]:.1f} s",
        )
    for name, scores in models[0].assessment.baselines.items():
        table.add_row(IMPERATIVE_PHRASES[name], *_format_scores(scores))
    return table


def _format_scores(scores: Scores) -> list[str]:
    errors = ["-" if error is None else f"{error:.4g}" for error in (scores.rmse, scores.mae)]
    return [f"{scores.count:,}", *errors, _format_fraction(scores.hit_rate)]


def _format_fraction(fraction: float | None) -> str:
    return "-" if fraction is None else format_percent(fraction)


def _format_remarks(result: TargetResult) -> list[str]:
    lines = [result.sentence]
    lines += [
        f"  Not scored: {n:,} {EXCLUSION_DESCRIPTIONS[reason]}"
        for reason, n in result.left_out.items()
    ]
    if result.reasons:
        counts = format_reason_counts(result.reasons, result.reason_inputs)
        lines.append(f"  Reasons to doubt a prediction: {counts}")
    untouched = result.solver.untouched
    sizes = result.sizes | ({"let through by the KKT test": untouched} if untouched else {})
    if sizes:
        lines.append("  Samples: " + ", ".join(f"{name} {n:,}" for name, n in sizes.items()))
    return lines


def write_csv(path: Path, backtest: Backtest) -> None:
    is_ascii = all(
        cell.isascii()
        for row in backtest.iter_prediction_rows()
        for cell in row
        if isinstance(cell, str)
    )
    # Excel needs a byte order mark for non-ASCII text. Omit it otherwise, as it breaks parsers.
    with path.open("w", newline="", encoding="utf-8" if is_ascii else "utf-8-sig") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(PREDICTION_COLUMNS)
        writer.writerows(map(_format_csv_cell, row) for row in backtest.iter_prediction_rows())


def _format_csv_cell(value: object) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    return escape_formula(value) if isinstance(value, str) else value
