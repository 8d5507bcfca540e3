"""Encode (tag, time in ms, value, good) rows in each gateway's payload format."""

import json
import re

GOOD = "The operation succeeded. StatusGood (0x0)"
BAD = "There has been a failure in the sensor. StatusBadSensorFailure (0x808C0000)"


def encode_kepware(rows):
    values = [{"id": tag, "v": value, "q": good, "t": ms} for tag, ms, value, good in rows]
    latest_ms = max((row[1] for row in rows), default=1767225600000)
    return json.dumps({"timestamp": latest_ms, "values": values}).encode()


def encode_telegraf(rows):
    metrics = [
        {
            "name": "opcua",
            "tags": {"id": f"ns=2;s={tag}"},
            "fields": {tag: value, "Quality": GOOD if good else BAD},
            "timestamp": ms,
        }
        for tag, ms, value, good in rows
    ]
    return json.dumps({"metrics": metrics}).encode()


def encode_line_protocol(rows):
    def escape(text):
        return re.sub(r"([ ,=])", r"\\\1", text)

    lines = [
        f"opcua,id={escape(f'ns=2;s={tag}')} {escape(tag)}={json.dumps(value)},"
        f'Quality="{GOOD if good else BAD}" {ms}000000\n'
        for tag, ms, value, good in rows
    ]
    return "".join(lines).encode()


ENCODERS = {
    "kepware": encode_kepware,
    "telegraf": encode_telegraf,
    "line-protocol": encode_line_protocol,
}
PATHS = {
    "kepware": "/v1/gateways/kepware",
    "telegraf": "/v1/gateways/telegraf",
    "line-protocol": "/api/v2/write",
}
