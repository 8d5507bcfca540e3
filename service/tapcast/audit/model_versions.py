"""Read a sensor's model versions from its audit records. All functions block on the store."""

from collections import defaultdict
from dataclasses import dataclass
from heapq import merge
from typing import Any

import numpy as np

from tapcast.audit.records import find_model, make_model_not_found_error, read_records
from tapcast.audit.results import is_scored, read_joined_results
from tapcast.audit.validity import ResultValidity
from tapcast.schema.audit import MODEL, SERVED_KEY, TRAINING_KEY, Activation, ModelRecord
from tapcast.schema.times import parse_time
from tapcast.sensor.registry.challenger_comparison import IssuedAccuracy, compute_accuracy
from tapcast.sensor.registry.versions import ModelVersion
from tapcast.store.base import Store
from tapcast_solvers import metrics

# By version, then by target and horizon (None for the first): actual, value, lower, upper, last.
_Rows = dict[str, dict[tuple[str, str | None], list[list[float | None]]]]


@dataclass(frozen=True)
class LiveScores(IssuedAccuracy):
    """Accuracy of one model version's issued predictions, against the current lab results."""

    scored: int = 0
    last_rmse: float | None = None  # of repeating the last result


@dataclass(frozen=True)
class ServedVersion:
    """One model version, with the periods in which it was live and its accuracy."""

    model_version: str
    live: bool
    served: list[dict[str, str | None]]  # each with `from` and `to`, and any `by` and `note`
    spec: dict[str, Any]
    skill: dict[str, LiveScores]  # by target, at the first horizon
    horizons: dict[str, dict[str, LiveScores]]  # the later ones


def find_model_record(store: Store, name: str, version: str) -> ModelRecord:
    if version.startswith((SERVED_KEY, TRAINING_KEY)):
        raise make_model_not_found_error(name, version)
    body: ModelRecord = find_model(store, name, version).body
    return body


def find_version(store: Store, name: str, version: str) -> ModelVersion:
    body = find_model_record(store, name, version)
    return ModelVersion.from_record(body, lambda key: find_model(store, name, key).body)


def list_versions(
    store: Store, name: str, validity: ResultValidity, live: ModelRecord, start: int, end: int
) -> list[ServedVersion]:
    """Return the versions, newest first, scored on results sampled in [`start`, `end`)."""
    specs, activations = _read_activations(store, name, live)
    served: dict[str, list[dict[str, str | None]]] = defaultdict(list)
    until = None
    for activation in reversed(activations):
        author = {key: str(text) for key, text in activation.items() if key in ("by", "note")}
        period = {"from": activation["at"], "to": until, **author}
        served[activation["model_version"]].insert(0, period)
        until = activation["at"]
    rows = _read_scored_rows(store, name, validity, start, end)
    return [
        ServedVersion(
            version,
            version == live["model_version"],
            periods,
            spec,
            *_compute_version_scores(spec, rows[version]),
        )
        for version, periods in served.items()
        if (spec := specs.get(version))
    ]


def _read_activations(
    store: Store, name: str, live: ModelRecord
) -> tuple[dict[str, dict[str, Any]], list[Activation]]:
    """Return each version's spec, and all activations, oldest first.

    A version with no activation on record began to serve at its `adopted_at`. That includes `live`
    until the next write records it.
    """
    specs: dict[str, dict[str, Any]] = {}
    adoptions: dict[str, Activation] = {}
    recorded: list[Activation] = []

    def add_version(body: ModelRecord) -> None:  # drops the parameters, which can be large
        version = body["model_version"]
        specs[version] = body["spec"]
        adoptions[version] = Activation(at=body["adopted_at"], model_version=version)

    add_version(live)
    live_adoption = adoptions[live["model_version"]]
    for record in read_records(store, name, MODEL):
        if record.key.startswith(SERVED_KEY):
            recorded.append(record.body)
        elif not record.key.startswith(TRAINING_KEY):
            add_version(record.body)
    unrecorded = sorted(adoptions.keys() - {entry["model_version"] for entry in recorded})
    implied = sorted((adoptions[version] for version in unrecorded), key=_parse_activation_time)
    activations = list(merge(implied, recorded, key=_parse_activation_time))
    if activations[-1]["model_version"] != live["model_version"]:
        activations.append(live_adoption)
    return specs, activations


def _parse_activation_time(activation: Activation) -> int:
    return parse_time(activation["at"])


def _read_scored_rows(
    store: Store, name: str, validity: ResultValidity, start: int, end: int
) -> _Rows:
    rows: _Rows = defaultdict(lambda: defaultdict(list))
    for joined in read_joined_results(store, name, validity, start, end):
        for horizon, score in joined.scores.items():
            if score["source"] == "live" and is_scored(joined.result, score):
                estimate = score["value"], score["lower"], score["upper"], score["last"]
                version_rows = rows[score["model_version"]]
                version_rows[score["target"], horizon].append([joined.result["value"], *estimate])
    return rows


def _compute_version_scores(
    spec: dict[str, Any], rows: dict[tuple[str, str | None], list[list[float | None]]]
) -> tuple[dict[str, LiveScores], dict[str, dict[str, LiveScores]]]:
    def score_horizon(horizon: str | None) -> dict[str, LiveScores]:
        return {target: _compute_live_scores(rows[target, horizon]) for target in spec["targets"]}

    later_horizons = spec["horizon"][1:] if isinstance(spec["horizon"], list) else []
    return score_horizon(None), {horizon: score_horizon(horizon) for horizon in later_horizons}


def _compute_live_scores(rows: list[list[float | None]]) -> LiveScores:
    if not rows:
        return LiveScores()
    actual, value, lower, upper, last = np.array(rows, np.float64).T
    issued_accuracy, has_last = compute_accuracy(actual, value, lower, upper), np.isfinite(last)
    last_rmse = metrics.compute_rmse(actual[has_last], last[has_last]) if has_last.any() else None
    return LiveScores(**vars(issued_accuracy), scored=len(rows), last_rmse=last_rmse)
