"""Parse the standard template of Kepware's IoT Gateway REST client, narrow or wide:

{"timestamp": 1767225610000, "values": [{"id": "A.B", "v": 1.5, "q": true, "t": 1767225604120}]}
"""

from tapcast.errors import BadInputError
from tapcast.gateways.payload import check_count, read_json
from tapcast.gateways.points import UNTIMED, ParserOptions, Points, Time, try_parse_timestamp


def parse_payload(body: bytes, options: ParserOptions) -> Points:
    message = read_json(body, errors="replace")
    if not isinstance(message, dict) or not isinstance(message.get("values"), list):
        raise BadInputError('a Kepware message is an object with a "values" array')
    check_count(len(message["values"]), "values")
    unit = options.precision or "ms"
    points = Points(options)
    published = try_parse_timestamp(message.get("timestamp"), unit)
    if isinstance(published, int) and published != UNTIMED:
        points.published_at = published
    series: dict[str, int] = {}
    previous_timestamp: object = None
    time: Time = UNTIMED
    for index, item in enumerate(message["values"]):
        if not isinstance(item, dict) or not isinstance(tag := item.get("id"), str):
            points.reject(index, "bad_item", 'a value needs a tag in "id"')
            continue
        if (raw_timestamp := item.get("t")) != previous_timestamp:
            previous_timestamp = raw_timestamp
            time = UNTIMED if raw_timestamp is None else try_parse_timestamp(raw_timestamp, unit)
        if tag not in series:
            series[tag] = points.add_series((tag,))
        points.add(index, series[tag], time, item.get("v"), item.get("q", True))
    return points
