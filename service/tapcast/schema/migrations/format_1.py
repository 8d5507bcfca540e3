"""Migration from format 1 to format 2."""

from typing import Any

from tapcast.schema.migrations.base import Json, Upgrade
from tapcast.schema.times import EARLIEST, parse_time


class UpgradeFromFormat1(Upgrade):
    """Format 1 stored HTTP bodies, and omitted model settings that had their default value."""

    def upgrade_spec(self, spec: Json) -> Json:
        return spec | {"model": _DEFAULTS_1[spec["model"]["kind"]] | spec["model"]}

    def upgrade_events(self, events: list[Json]) -> list[Json]:
        return [new for event in events for new in self._upgrade_event(event)]

    def _upgrade_event(self, event: Json) -> list[Json]:
        match event["event"]:
            case "spec":
                return [event | {"spec": self.upgrade_spec(event["spec"])}]
            case "adopted":
                revision = int(event["base"].partition("/")[2])
                parameters = _upgrade_parameters(event["parameters"])
                return [event | {"revision": revision, "kind_version": 1, "parameters": parameters}]
            case "issued" | "restated":
                result = _upgrade_prediction(event["prediction"], event.get("spreads", {}))
                version = {"event": "version", "name": result["model_version"], "at": event["at"]}
                return [version, event | {"answer": result}]
        return [event]

    def upgrade_snapshot(self, snapshot: Json) -> Json:
        ledger, learners = snapshot["ledger"], snapshot["learners"]
        latest = ledger["latest"] and _upgrade_prediction(ledger["latest"], {})
        return {
            "name": snapshot["name"],
            "spec": self.upgrade_spec(snapshot["spec"]),
            "history": {
                "readings": snapshot["readings"] | {"count": ledger["readings"]},
                "results": snapshot["results"] | {"count": ledger["lab_results"]},
                "exclusions": snapshot["exclusions"],
            },
            "predictors": {
                target: _upgrade_predictor(learner) for target, learner in learners.items()
            },
            "revision": max(learner["epoch"] for learner in learners.values()),
            "latest": latest,
            "audit": ledger | {"version": latest["model_version"] if latest else ""},
        }


_KERNEL_1 = dict(lags=1, result_lags=None, penalty=None, sigma2=None, kernel="rbf", degree=2)  # noqa: C408
_DEFAULTS_1: dict[str, Json] = {
    "auto": {},
    "local": _KERNEL_1 | {"solver": "cached-minres"},
    "global": _KERNEL_1 | {"solver": "cached-minres"},
    "sparse-robust": _KERNEL_1
    | {"epsilon": None, "max_basis": 200, "robust": True, "k0": 1.5, "k1": 3.0},
    "kpca": _KERNEL_1 | {"components": None, "share": None, "max_landmarks": 300},
    "incremental-svr": _KERNEL_1 | {"epsilon": None},
}


def _upgrade_parameters(old: Json | None) -> Json | None:
    return old and old | {"plan": old["frame"]}


def _upgrade_reasons(old: list[Json]) -> list[list[Any]]:
    return [
        [reason["code"], reason["message"], reason["input"], reason["target"]] for reason in old
    ]


def _upgrade_prediction(prediction: Json, std_by_target: dict[str, float]) -> Json:
    time = prediction["time"] and parse_time(prediction["time"])
    horizon = 0 if time is None else parse_time(prediction["for_time"]) - time
    forecasts = [
        forecast
        | {
            "target": target,
            "horizon": horizon,
            "spread": std_by_target.get(target, 0.0),
            "reasons": _upgrade_reasons(
                [r for r in prediction["reasons"] if r["target"] in (None, target)]
            ),
        }
        for target, forecast in prediction["targets"].items()
    ]
    return prediction | {"time": time, "id": prediction["id"] or "", "forecasts": forecasts}


def _upgrade_predictor(old: Json) -> Json:
    record, residual_state = old["record"], old["standing"]

    def upgrade_issued(prediction: Json) -> Json:
        """Derive `known_until`: format 1 stored the last known result's value but not its time."""
        earlier = (
            old_score
            for old_score in reversed(record["scores"])
            if old_score["time"] < prediction["time"]
        )
        times = (
            old_score["time"] for old_score in earlier if old_score["actual"] == prediction["last"]
        )
        return prediction | {"known_until": next(times, EARLIEST)}

    def upgrade_score(score: Json) -> Json:
        # placeholder for all six baselines until the next write
        last = score["claim"]["last"]
        return score | {
            "issued": upgrade_issued(score["claim"]),
            "baselines": [] if last is None else [last] * 6,
        }

    pending = [*map(upgrade_issued, record["pending"])]
    scores = [*map(upgrade_score, record["scores"])]
    return {
        "kind_version": 1,
        "revision": old["epoch"],
        "fit": {
            "parameters": _upgrade_parameters(old["parameters"]),
            "schedule": old | {"requested": old["searches_asked"], "served": old["searches_done"]},
        },
        "scoring": {
            "intervals": old["calibration"],
            "settled": old["calibration"],
            "record": record | {"pending": pending, "scores": scores},
            "warnings": residual_state | {"reasons": _upgrade_reasons(residual_state["doubts"])},
            "outdated": True,
        },
    }
