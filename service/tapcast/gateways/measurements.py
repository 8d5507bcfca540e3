"""InfluxDB's data model, which Telegraf shares: a measurement has labels, fields and a time.

InfluxDB calls the labels "tags". Here a tag is what a sensor's spec names.
"""

import re
from dataclasses import dataclass
from itertools import islice
from typing import Any

from tapcast.gateways.payload import check_count
from tapcast.gateways.points import ParserOptions, Points, Time
from tapcast.gateways.quality import is_good, resolve_flag
from tapcast.schema.limits import MAX_NAME_LENGTH

Labels = tuple[tuple[str, str], ...]
_Node = tuple[str, str, frozenset[tuple[str, str]]]  # source, measurement and labels

_QUALITY_KEYS = ("Quality", "quality", "Flag")
_NAMING_LABELS = ("id", "tag", "name")
_METADATA_FIELDS = ("DataType",)  # an optional field of Telegraf's OPC UA inputs
_MAX_ALIAS_LABELS = 16  # each of the first labels adds one alias tag per field
_TEXT_NODE_ID = re.compile(r"(?:nsu?=[^;]*;)?s=(.+)")  # OPC UA's, such as ns=2;s=BF1.BlastTemp


@dataclass(frozen=True)
class _FieldMapping:
    """The field mapping shared by points with the same measurement, labels and field names."""

    fields: list[tuple[str, int, str | None]]  # name, series, the field that holds its quality
    quality: object  # for the fields that have none
    absent: list[tuple[int, str]]  # the series and quality field of values that the point omits


class MeasurementConverter:
    """Converts measurements to `points`, assigning each field its tags and its quality."""

    def __init__(self, options: ParserOptions) -> None:
        self.points = Points(options)
        self._options = options
        self._mappings: dict[tuple[object, ...], _FieldMapping] = {}
        self._series: dict[tuple[object, ...], int] = {}

    def add_measurement(
        self, index: int, name: str, labels: Labels, fields: dict[str, Any], time: Time
    ) -> None:
        key = (name, labels, *fields)
        mapping = self._mappings.get(key)
        if mapping is None:
            check_count(len(fields), "fields")
            mapping = self._mappings[key] = self._build_mapping(name, dict(labels), fields)
        add, scheme = self.points.add, self._options.quality
        for field, series, quality in mapping.fields:
            add(
                index,
                series,
                time,
                fields.get(field),
                resolve_flag(quality, fields[quality], scheme) if quality else mapping.quality,
            )
        for series, quality in mapping.absent:
            # Only explicitly bad quality, as a field such as `steam_quality` may be a measurement.
            if is_good(resolve_flag(quality, fields[quality], scheme), scheme) is False:
                add(index, series, time, None, False)

    def _build_mapping(
        self, name: str, labels: dict[str, str], fields: dict[str, Any]
    ) -> _FieldMapping:
        reads_quality = self._options.quality != "none"
        quality: object = True
        quality_fields: dict[str, str | None] = dict.fromkeys(fields)
        if reads_quality:
            if key := next((key for key in _QUALITY_KEYS if key in labels), None):
                quality = resolve_flag(key, labels.pop(key), self._options.quality)
            quality_fields = {field: _find_quality_field(field, fields) for field in fields}
        non_value_fields = {*quality_fields.values(), *_METADATA_FIELDS}
        measured = [field for field in fields if field not in non_value_fields]
        node = (self._options.source, name, frozenset(labels.items()))
        if quality is not True or (reads_quality and not fields.keys().isdisjoint(_QUALITY_KEYS)):
            if not measured:  # a failed node may have a quality and no value
                return _FieldMapping(
                    [("", series, None) for series in self._get_cached_series(node, labels)],
                    False,
                    [],
                )
            self._options.field_cache.put_fields(node, measured)

        def get_series(field: str, *, is_only_field: bool) -> int:
            return self._get_or_create_series(
                node, _build_field_tags(name, labels, field, is_only_field=is_only_field)
            )

        is_only_field = len(measured) == 1
        mapped_fields = [
            (field, get_series(field, is_only_field=is_only_field), quality_fields[field])
            for field in measured
        ]
        paired = {quality_fields[field] for field in measured}
        absent = [
            (get_series(value_field, is_only_field=False), field)
            for field in fields
            if reads_quality and field not in paired and (value_field := _find_value_field(field))
        ]
        return _FieldMapping(mapped_fields, quality, absent)

    def _get_cached_series(self, node: _Node, labels: dict[str, str]) -> list[int]:
        """Return the series for a point without values, from the node's last known fields."""
        _, name, _ = node
        cached_fields = self._options.field_cache.get_fields(node)
        tag_lists = [
            _build_field_tags(name, labels, field, is_only_field=len(cached_fields) == 1)
            for field in cached_fields
        ]
        return [
            self._get_or_create_series(node, tags)
            for tags in tag_lists or [_build_node_tags(name, labels)]
        ]

    def _get_or_create_series(self, node: _Node, tags: tuple[str, ...]) -> int:
        if (node, tags) not in self._series:
            self._series[node, tags] = self.points.add_series(tags)
        return self._series[node, tags]


def _build_field_tags(
    name: str, labels: dict[str, str], field: str, *, is_only_field: bool
) -> tuple[str, ...]:
    """Return all tags that identify `field`, simplest first."""
    prefixes = [name, *islice(labels.values(), _MAX_ALIAS_LABELS)]
    tags = [field, *(f"{prefix}.{field}" for prefix in prefixes if len(prefix) < MAX_NAME_LENGTH)]
    if field == "value":
        tags = [*_get_naming_labels(labels), name, *tags]
    elif is_only_field:
        tags += _get_naming_labels(labels)
    return tuple(dict.fromkeys(tags))


def _build_node_tags(name: str, labels: dict[str, str]) -> tuple[str, ...]:
    """Return the tags for a point without values whose field names are not cached."""
    tags = _get_naming_labels(labels)
    if node_id := _TEXT_NODE_ID.fullmatch(labels.get("id", "")):
        tags.append(node_id[1])
    return tuple(dict.fromkeys(tags)) or _build_field_tags(
        name, labels, "value", is_only_field=True
    )


def _get_naming_labels(labels: dict[str, str]) -> list[str]:
    return [labels[key] for key in _NAMING_LABELS if key in labels]


def _find_quality_field(field: str, fields: dict[str, Any]) -> str | None:
    # HJ 212 pairs a21026-Rtd with a21026-Flag.
    paired_keys = (f"{field}_quality", f"{field.partition('-')[0]}-Flag")
    return next((key for key in (*paired_keys, *_QUALITY_KEYS) if key in fields), None)


def _find_value_field(field: str) -> str | None:
    """Return the name of the value field that the quality `field` belongs to, or None."""
    if field.endswith("-Flag"):
        return f"{field.removesuffix('-Flag')}-Rtd"
    return field.removesuffix("_quality") if field.endswith("_quality") else None
