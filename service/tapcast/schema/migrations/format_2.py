"""Migration from format 2 to format 3, which renames stored fields."""

from tapcast.schema.migrations.base import Json, Upgrade
from tapcast.schema.migrations.renaming import Fields, ForEach, rename_keys
from tapcast.schema.times import EARLIEST

_ROWS: Fields = {"former": "previous_values"}
_HISTORY: Fields = {
    "readings": {
        "rows": _ROWS,
        "thinned": "tier_boundaries",
        "closed": "downsampled_until",
        "newest_id": "latest_id",
        "thinned_ids": "downsampled_ids",
        "heard": ("source_reports", {"reports": ForEach({"move": "mean_change"})}),
        "been_live": "has_been_live",
    },
    "results": {
        "rows": _ROWS,
        "untimed": _ROWS,
        "frozen": _ROWS,
        "closed": "dropped_until",
        "held": "repeat_ranges",
        "waits": (
            "pending_reused_ids",
            ForEach({"used": "previous_sample_time", "patience": "timeout"}),
        ),
    },
}

_SCHEDULE: Fields = {
    "learnt": "training_count",
    "calm_runs": "converged_run_count",
    "held_until": "pinned_until",
}
_FROZEN: Fields = {"basis": "selection_digest"}
_INTERVALS: Fields = {
    "ranked": "sorted_ratios",
    "recent_size": "fast_scale",
    "lasting_size": "slow_scale",
    "recent_spread": "recent_std",
    "run": "run_length",
}
_ISSUED: Fields = {"spread": "predictive_std", "known_until": "available_until"}
_PREDICTOR: Fields = {
    "fit": {
        "profile": {
            "farthest": "max_distance",
            "spike": "spike_threshold",
            "hung_after": "all_flatlined_after",
        },
        "schedule": _SCHEDULE,
    },
    "scoring": {
        "intervals": _INTERVALS,
        "settled": ("interval_checkpoint", _INTERVALS),
        "record": (
            "score_history",
            {
                "pending": ForEach(_ISSUED),
                "scores": ForEach({"issued": _ISSUED, "standing": "validity"}),
            },
        ),
        "warnings": {"usual_width": "median_width"},
        "standards": "reference_digest",
        "outdated": "needs_recompute",
    },
    "frozen": _FROZEN,
}

_PREDICTION: Fields = {"forecasts": ForEach({"spread": "predictive_std"})}
_ALARM_LIST: Fields = {
    "alarms": ForEach({"raised_for": "initial_condition", "nearer": "updated_condition"})
}
_SNAPSHOT: Fields = {
    "history": _HISTORY,
    "predictors": ForEach(_PREDICTOR),
    "latest": _PREDICTION,
    "retired": ForEach(
        {"learnt": ("checkpoints", ForEach({"schedule": _SCHEDULE, "frozen": _FROZEN}))}
    ),
    "challenger": {"history": _HISTORY, "predictors": ForEach(_PREDICTOR), "trial": "comparison"},
    "alarms": {"listed": ("alarm_list", _ALARM_LIST)},
}

_PREDICTION_EVENT: Fields = {"answer": ("result", _PREDICTION)}
_EVENTS: dict[str, Fields] = {
    "spec": {"returns": "restores_previous"},
    "results": {"newest_reading": "latest_reading_time"},
    "held": {"spans": "ranges"},
    "withdrawn": {"loose": None},
    "adopted": {
        "calm": "converged",
        "learnt": "training_count",
        "searched": "search_request_count",
        "replayed": ForEach({"spread": "predictive_std"}),
        "standards": "reference_digest",
    },
    "issued": _PREDICTION_EVENT,
    "restated": _PREDICTION_EVENT,
    "challenger": {"own": ("inner_event", _PREDICTION_EVENT)},
    "alarms": _ALARM_LIST,
}


class UpgradeFromFormat2(Upgrade):
    """Specs, audit records and model parameters are unchanged, and so are version names."""

    def upgrade_events(self, events: list[Json]) -> list[Json]:
        return [rename_keys(event, _EVENTS.get(event["event"], {})) for event in events]

    def upgrade_snapshot(self, snapshot: Json) -> Json:
        upgraded: Json = rename_keys(snapshot, _SNAPSHOT)
        _fill_reported_periods(upgraded["history"]["readings"])
        return upgraded

    def upgrade_alarm_list(self, alarm_list: Json) -> Json:
        upgraded: Json = rename_keys(alarm_list, _ALARM_LIST)
        return upgraded


def _fill_reported_periods(readings: Json) -> None:
    """Count all downsampled time as reported where the periods were not stored, as in format 1."""
    if readings.get("reported") is None:
        end = readings["downsampled_until"]
        names = readings["rows"]["names"] if end > EARLIEST else ()
        readings["reported"] = {"periods": {name: ["<i8", [[EARLIEST, end]]] for name in names}}
