"""Example request bodies for /docs. Each succeeds when they are sent in page order."""

from typing import Any

SENSOR = "/v1/sensors/{name}"
_RESULT = {"id": "31919", "values": {"si": 0.46}}

# The items have no timestamps, because a fixed one would soon be too old.
BODIES: dict[str, Any] = {
    SENSOR: {"inputs": ["blast_temp", "coal_rate"], "targets": ["si"]},
    f"{SENSOR}/readings": {"id": "31919", "values": {"blast_temp": 1180.5, "coal_rate": 41.2}},
    f"{SENSOR}/lab-results": _RESULT,
    f"{SENSOR}/lab-results/check": _RESULT,
    f"{SENSOR}/predict": {"values": {"coal_rate": 45}, "explain": True},
    f"{SENSOR}/exclusions": {
        "input": "coal_rate",
        "from": "2026-03-01T00:00:00Z",
        "to": "2026-03-02T00:00:00Z",
        "note": "feeder fault",
    },
    "/v1/gateways/kepware": {"values": [{"id": "blast_temp", "v": 1181.0, "q": True}]},
    "/v1/gateways/telegraf": {"name": "furnace", "fields": {"blast_temp": 1181.5}},
    "/api/v2/write": "furnace blast_temp=1182.0",
}
