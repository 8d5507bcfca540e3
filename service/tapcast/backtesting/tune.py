"""The implementation of `tapcast tune`: read the files, search, then print and save the spec."""

import json
import sys
from functools import partial
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table

from tapcast.backtesting import search
from tapcast.backtesting.output import to_json_text
from tapcast.backtesting.output_paths import check_output_paths
from tapcast.errors import BadInputError
from tapcast.tables.dataset import make_spec, read_dataset
from tapcast.tables.options import FileOptions
from tapcast_solvers.linalg.threads import limit_blas_threads

# By method: its search function, its default model kind, and the title of its trials.
_METHODS = {
    None: (search.search_with_default_tuner, None, ""),
    "grid": (search.search_grid, "global", "Best grid points"),
    "nsga2": (search.search_nsga2, "sparse-robust", "Pareto front"),
}


def run_tune_command(
    options: FileOptions, method: str | None, *, as_json: bool, out: Path | None
) -> None:
    check_output_paths(options.paths, {"--out": out})
    run_search, default_kind, title = _METHODS[method]
    dataset = read_dataset(options)
    has_explicit_model = options.models or "model" in dataset.spec_document
    spec = make_spec(dataset, options, None if has_explicit_model else default_kind)
    if len(spec.targets) > 1:
        raise BadInputError("give one --target: a spec's settings would hold for all its targets")
    (target,) = spec.targets
    if len(spec.horizons) > 1:
        raise BadInputError("give one --horizon: a spec's settings would hold for all its horizons")
    if not as_json:
        print(dataset.summary, flush=True)
    report_progress = partial(print, file=sys.stderr, flush=True)
    with limit_blas_threads():
        window, layout = search.load_latest_window(dataset, spec, target)
        report_progress(f"Tuning {spec.model.name} on the newest {len(window):,} samples")
        search_result = run_search(spec.model, window, layout, report_progress)
        validation_result = search.validate_search_result(
            search_result, window, layout, spec, target
        )
    tuned = spec.model_copy(update={"model": search_result.kind})
    document = tuned.model_dump(mode="json", exclude_defaults=True)
    text = json.dumps(document, indent=2, ensure_ascii=False)
    if as_json:
        output_document = {
            "read": dataset.summary,
            "trials": search_result.trials,
            "check": validation_result,
            "spec": document,
        }
        print(to_json_text(output_document))
    else:
        _print_trials(title, search_result.trials)
        print(*_format_remarks(search_result, validation_result), "Spec:", text, sep="\n")
    if out:
        try:
            out.write_text(text + "\n", encoding="utf-8")
        except OSError as error:
            raise BadInputError(f"cannot write {out}: {error.strerror}") from None


def _print_trials(title: str, trials: search.Trials) -> None:
    if not trials:
        return
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for heading in trials[0]:
        table.add_column(heading, justify="right")
    for trial in trials:
        table.add_row(*(f"{value:.5g}" for value in trial.values()))
    Console(width=120, highlight=False).print(f"\n{title}:", table)


def _format_remarks(
    search_result: search.SearchResult, validation_result: search.ValidationResult
) -> list[str]:
    lines = [
        f"Checked on the newest {validation_result.samples} samples: {validation_result.sentence}"
    ]
    if (
        validation_result.last_rmse is not None
        and validation_result.baseline
        and validation_result.baseline.name != "last"
    ):
        lines.append(
            f"For comparison, repeating the last result gives {validation_result.last_rmse:.4g}."
        )
    lines.append("The search saw those samples too, so expect a little worse on new ones.")
    if search_result.kind.is_tunable:
        lines.append(f"{search_result.kind.name} keeps tuning itself, so its spec fixes nothing.")
    return lines
