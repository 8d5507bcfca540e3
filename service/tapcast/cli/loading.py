"""The implementation of `tapcast load`, separate because it is slow to import."""

from collections import Counter
from dataclasses import dataclass, field, replace

from rich.console import Console
from rich.progress import Progress

from tapcast.cli.load_checks import reject_conflicting_load
from tapcast.client import Client, Item, Json
from tapcast.errors import BadInputError, NotFoundError
from tapcast.schema.spec import Spec, parse_spec
from tapcast.tables.dataset import Dataset, read_dataset
from tapcast.tables.options import FileOptions
from tapcast.tables.requests import split_into_requests
from tapcast.tables.specs import build_spec, get_declared_tags
from tapcast.tables.summary import format_count, format_truncated_list


@dataclass
class LoadTotals:
    """What the service did with the items sent, summed over the requests."""

    new: int = 0
    corrected: int = 0
    duplicates: int = 0
    rejected: Counter[str] = field(default_factory=Counter)
    first_reasons: dict[str, str] = field(default_factory=dict)

    def add(self, items: list[Item], write_result: Json) -> None:
        self.new += write_result["accepted"] + write_result["waiting"]
        self.corrected += write_result["corrected"]
        self.duplicates += write_result["duplicates"]
        for rejection in write_result["rejected"]:
            self.rejected[rejection["code"]] += 1
            reason = f"{items[rejection['index']]['time']}: {rejection['reason']}"
            self.first_reasons.setdefault(rejection["code"], reason)


def load_history(client: Client, name: str, options: FileOptions) -> None:
    try:
        description = client.sensor(name)
    except NotFoundError:
        description = None
    existing = parse_spec(description["spec"]) if description else None
    dataset = read_dataset(options, existing, needs_zone=True)
    spec = _build_load_spec(name, dataset, options, existing)
    if description:
        reject_conflicting_load(client, name, spec, description["health"], dataset)
    print(dataset.summary, flush=True)
    if spec != existing:
        client.put_sensor(name, spec.to_json())
        print(
            f"Changed {name}'s {_format_changed_keys(existing, spec)}."
            if existing
            else f"Created {name}."
        )
    _print_totals(name, dataset, _send_dataset(client, name, dataset))
    if spec.frozen:
        print(f"{name} is frozen: it has stored the lab results, and learnt none of them.")
    elif client.sensor(name)["tuning"]:
        print(f"{name} is tuning in the background, and answers meanwhile.")


def _build_load_spec(
    name: str, dataset: Dataset, options: FileOptions, existing: Spec | None
) -> Spec:
    """Build the spec, keeping declared inputs and targets that the file lacks."""
    inputs, targets = (dict(tags) for tags in get_declared_tags(dataset.spec_document))
    for kind, declared, batch in (
        ("input", inputs, dataset.readings),
        ("target", targets, dataset.results),
    ):
        if existing and (
            unknown := [signal_name for signal_name in batch.names if signal_name not in declared]
        ):
            raise BadInputError(
                f"{name} has no {kind} {unknown[0]!r}; it has {format_truncated_list(declared, 12)}"
            )
        declared |= dict.fromkeys(batch.names)
    if existing:  # --timezone then applies to the file only
        options = replace(options, timezone=None)
    return build_spec(
        dataset.spec_document,
        inputs,
        targets,
        options,
        dataset.row_numbered,
        dataset.every_value_targets,
        dataset.input_spec_keys,
    )


def _format_changed_keys(old: Spec, new: Spec) -> str:
    return ", ".join(key for key, value in new if value != getattr(old, key))


def _send_dataset(client: Client, name: str, dataset: Dataset) -> LoadTotals:
    totals, error_console = LoadTotals(), Console(stderr=True)
    try:
        with Progress(
            console=error_console, transient=True, disable=not error_console.is_terminal
        ) as progress:
            task = progress.add_task("Sending", total=len(dataset.readings) + len(dataset.results))
            for items in split_into_requests(dataset):
                totals.add(items, client.send_readings(name, items))
                progress.advance(task, len(items))
    except KeyboardInterrupt:
        error_console.print(
            "Stopped. What was sent is kept; run the same command to send the rest."
        )
        raise
    return totals


def _print_totals(name: str, dataset: Dataset, totals: LoadTotals) -> None:
    print(
        f"Sent {format_count(len(dataset.readings), 'reading')} and "
        f"{format_count(len(dataset.results), 'lab result')} to {name}: {totals.new:,} new, "
        f"{totals.corrected:,} corrected, {totals.duplicates:,} already there."
    )
    if old := totals.rejected.pop("too_old", 0):
        print(
            f"Skipped {old:,} from a period that {name} has already thinned to means. "
            "They were loaded before, or overlap readings that it holds from elsewhere."
        )
    for code, count in totals.rejected.items():
        print(f"Rejected {count:,} ({code}); the first is {totals.first_reasons[code]}")
    if totals.rejected and not totals.new + totals.corrected + totals.duplicates:
        raise BadInputError(f"nothing was stored: {next(iter(totals.first_reasons.values()))}")
