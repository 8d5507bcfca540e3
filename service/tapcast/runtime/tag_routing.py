"""Route a gateway's values into batches for each sensor that uses their tags."""

import threading
from collections import OrderedDict, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from tapcast.gateways.failure_times import TimedValues, resolve_failure_times
from tapcast.gateways.points import UNTIMED, Points
from tapcast.runtime.catalog import CatalogSnapshot, get_tags_by_name
from tapcast.schema.batch import BAD, Batch, Rejection
from tapcast.schema.censoring import CensoredValue, Qualifier, parse_censored_value
from tapcast.schema.items import find_value_error
from tapcast.schema.labels import encode_label
from tapcast.schema.limits import MAX_CLOCK_LEAD, MAX_NAME_LENGTH
from tapcast.schema.spec import Spec
from tapcast.schema.times import LATEST, SECOND
from tapcast.sensor.sensor import Receipt
from tapcast.sensor.timeseries.readings import Readings
from tapcast.sensor.timeseries.rows import UNCHANGED
from tapcast_solvers.samples import Floats, Ints

_MAX_UNKNOWN_TAGS = 1000
_PUBLISHING_LAG = 15 * SECOND  # a row may be this old when sent: gateways flush about every 10 s


@dataclass
class TagWriteResult:
    """The result of writing a gateway payload. Counts are of rows, one per sensor and time."""

    accepted: int = 0
    corrected: int = 0
    duplicates: int = 0
    waiting: int = 0
    collapsed: int = 0
    rejected: list[tuple[str, Rejection]] = field(default_factory=list)  # with the sensor's name
    unknown_tags: dict[str, int] = field(default_factory=dict)  # value count by unknown tag

    def add(self, name: str, receipt: Receipt) -> None:
        self.accepted += receipt.accepted
        self.corrected += receipt.corrected
        self.duplicates += receipt.duplicates
        self.waiting += receipt.waiting
        self.collapsed += receipt.collapsed
        self.rejected += [(name, rejection) for rejection in receipt.rejected]


@dataclass(frozen=True)
class UnknownTag:
    """A tag that a gateway sent and that no sensor uses."""

    tag: str
    aliases: tuple[str, ...]  # other tags that would name the same values
    source: str
    count: int
    last_seen: int


class UnknownTagLog:
    """A bounded log of the most recently received tags that no sensor uses."""

    def __init__(self) -> None:
        self._entries: OrderedDict[tuple[str, ...], UnknownTag] = OrderedDict()
        self._lock = threading.Lock()

    def record_tags(self, counts: Mapping[tuple[str, ...], int], source: str, now: int) -> None:
        with self._lock:
            for full_tags, count in list(counts.items())[:_MAX_UNKNOWN_TAGS]:
                tags = tuple(tag[: MAX_NAME_LENGTH + 1] for tag in full_tags)
                previous = self._entries.pop(tags, None)
                total = count + (previous.count if previous else 0)
                self._entries[tags] = UnknownTag(tags[0], tags[1:], source, total, now)
            while len(self._entries) > _MAX_UNKNOWN_TAGS:
                self._entries.popitem(last=False)

    def list_unknown(self, catalog: CatalogSnapshot) -> list[UnknownTag]:
        """Return the logged tags that no sensor in `catalog` uses, most recent first."""
        with self._lock:
            return [
                unknown_tag
                for tags, unknown_tag in reversed(self._entries.items())
                if catalog.sensors_by_tag.keys().isdisjoint(tags)
            ]


class IndexedPayload:
    """One gateway payload, indexed by tag. Immutable, so threads may read it concurrently."""

    def __init__(self, points: Points, catalog: CatalogSnapshot, now: int) -> None:
        self._tags, self._faults = points.tags, points.faults
        self._times = np.asarray(points.times, np.int64)
        self._values = np.asarray(points.values, np.float64)
        self._texts, self._indices = points.texts, np.asarray(points.indices, np.int64)
        self._has_good_values = bool((self._values != BAD).any())
        self.alive_at = points.sent_at if points.sent_at <= now + MAX_CLOCK_LEAD else now
        series = np.asarray(points.series, np.int64)
        self._by_series = np.argsort(series, kind="stable")
        counts = np.bincount(series, minlength=len(points.tags))
        self._starts = np.concatenate([[0], np.cumsum(counts)]).tolist()
        self._series_by_tag: dict[str, list[int]] = defaultdict(list)
        self.unknown_counts: dict[tuple[str, ...], int] = defaultdict(int)
        for series_index in np.flatnonzero(counts).tolist():
            used_tags = [tag for tag in points.tags[series_index] if tag in catalog.sensors_by_tag]
            for tag in used_tags:
                self._series_by_tag[tag].append(series_index)
            if not used_tags:
                self.unknown_counts[points.tags[series_index]] += int(counts[series_index])
        self.sensors = {name for tag in self._series_by_tag for name in catalog.sensors_by_tag[tag]}

    def find_first_index(self, spec: Spec) -> int:
        """Return the payload index of the first value that `spec` uses, or 0 if none."""
        first_indices = [
            self._indices[self._get_point_indices(series_index)[0]]
            for tag in get_tags_by_name(spec).values()
            for series_index in self._series_by_tag.get(tag, ())
        ]
        return int(min(first_indices, default=0))

    def needs_keep_alive(self, latest_time: int, spec: Spec) -> bool:
        """Return True if `latest_time` is too old to show that the source is still alive.

        A wide message repeats each tag with the timestamp of its last change.
        """
        gap = self.alive_at - latest_time
        return any(
            input_spec.on_change and gap > min(_PUBLISHING_LAG, (input_spec.max_age or LATEST) // 2)
            for input_spec in spec.inputs.values()
        )

    def build_sensor_batches(
        self, spec: Spec, stored: Readings, max_cells: int
    ) -> tuple[Iterator[Batch], list[Rejection]]:
        """Return the time-ordered batches for `spec`, and the rejected values.

        If a signal has two values at one timestamp, the later one in the payload wins.
        """
        columns: dict[str, Ints] = {}
        times: list[Ints] = []
        cells: list[Floats] = []
        labels: dict[int, str] = {}  # by point index
        qualifiers: dict[int, Qualifier] = {}  # by point index
        rejected: list[Rejection] = []
        for name, tag in get_tags_by_name(spec).items():
            if tag not in self._series_by_tag:
                continue
            if conflict := self._find_tag_conflict(tag):
                rejected.append(conflict)
                continue
            index_arrays = [
                self._get_point_indices(series_index) for series_index in self._series_by_tag[tag]
            ]
            point_indices = (
                index_arrays[0] if len(index_arrays) == 1 else np.sort(np.concatenate(index_arrays))
            )
            is_category = name in spec.inputs and spec.inputs[name].category
            column_labels = (
                {
                    label_index: self._texts[label_index]
                    for label_index in point_indices.tolist()
                    if label_index in self._texts
                }
                if is_category
                else {}
            )
            labels |= column_labels
            censored = self._parse_censored_points(point_indices) if name in spec.targets else {}
            qualifiers |= {index: parsed.qualifier for index, parsed in censored.items()}
            parsed_texts = {index: encode_label(text) for index, text in column_labels.items()}
            parsed_texts |= {index: parsed.substitute for index, parsed in censored.items()}
            if self._faults:
                rejected += [
                    Rejection(int(self._indices[point_index]), "bad_value", f"{tag}: {fault}")
                    for point_index in point_indices.tolist()
                    if (fault := self._faults.get(point_index)) and point_index not in parsed_texts
                ]
            # Bad quality ends an input's forward fill. A bad lab result is dropped.
            if name not in spec.inputs:
                is_usable = self._values[point_indices] != BAD
                if censored:
                    is_usable |= np.isin(point_indices, list(censored))
                point_indices = point_indices[is_usable]
            if len(point_indices):
                columns[name] = point_indices
                incoming = self._get_timed_values(point_indices, parsed_texts)
                cells.append(incoming.values)
                times.append(self._compute_storage_times(name, incoming, stored))
        texts = tuple(sorted(set(labels.values())))
        return self._iter_batches(columns, times, cells, texts, qualifiers, max_cells), rejected

    def _parse_censored_points(self, point_indices: Ints) -> dict[int, CensoredValue]:
        """Return the censored results among `point_indices`, by point index."""
        return {
            index: parsed
            for index in (point_indices.tolist() if self._texts else ())
            if (parsed := parse_censored_value(self._texts.get(index)))
            and not find_value_error(parsed.reporting_limit)
        }

    def _get_timed_values(self, point_indices: Ints, parsed_texts: dict[int, float]) -> TimedValues:
        """Return the points' times and values, with those in `parsed_texts` replaced."""
        times, values = self._times[point_indices], self._values[point_indices]
        if parsed_texts:
            texts = np.isin(point_indices, list(parsed_texts))
            values[texts] = list(parsed_texts.values())
            times[texts & (times == UNTIMED)] = self.alive_at
        return TimedValues(times, values)

    def _compute_storage_times(self, name: str, incoming: TimedValues, stored: Readings) -> Ints:
        rows = stored.rows
        # an input that only the challenger uses
        if BAD not in incoming.values or name not in rows.names:
            return incoming.times
        start = rows.times.searchsorted(
            incoming.times[incoming.times != UNTIMED].min(initial=self.alive_at)
        )
        reported = start + np.flatnonzero(rows.get_column(name)[start:] > UNCHANGED)
        return resolve_failure_times(
            incoming,
            TimedValues(rows.times[reported], rows.get_column(name)[reported]),
            sent_at=self.alive_at,
            latest_time=stored.latest_time or UNTIMED,
            has_good_values=self._has_good_values,
        )

    def _get_point_indices(self, series: int) -> Ints:
        return self._by_series[self._starts[series] : self._starts[series + 1]]

    def _find_tag_conflict(self, tag: str) -> Rejection | None:
        """Return a rejection if two different instruments report `tag` in overlapping periods."""
        if len(self._series_by_tag[tag]) == 1:
            return None
        time_ranges = []
        for series_index in self._series_by_tag[tag]:
            times = self._times[self._get_point_indices(series_index)]
            time_ranges.append((int(times.min()), int(times.max()), series_index))
        time_ranges.sort()
        _, end, previous_series = time_ranges[0]
        for start, until, series_index in time_ranges[1:]:
            previous_tags = set(self._tags[previous_series])
            current_tags = set(self._tags[series_index])
            if start <= end and previous_tags - current_tags and current_tags - previous_tags:
                reason = (
                    f"{tag}: several instruments share this tag; use a more specific tag in the "
                    "spec, such as "
                    f"{min(previous_tags - current_tags)!r:.210} or "
                    f"{min(current_tags - previous_tags)!r:.210}"
                )
                return Rejection(
                    int(self._indices[self._get_point_indices(series_index)[0]]), "bad_item", reason
                )
            if until > end:
                end, previous_series = until, series_index
        return None

    def _iter_batches(
        self,
        columns: dict[str, Ints],
        timestamps: list[Ints],
        values: list[Floats],
        labels: tuple[str, ...],
        qualifiers: dict[int, Qualifier],
        max_cells: int,
    ) -> Iterator[Batch]:
        """Yield batches of at most `max_cells`, as per-value timestamps make a sparse table."""
        if not columns:
            return
        point_indices, incoming = np.concatenate(list(columns.values())), np.concatenate(values)
        column = np.repeat(
            np.arange(len(columns)), [len(column_indices) for column_indices in columns.values()]
        )
        times, first, row = np.unique(
            np.concatenate(timestamps), return_index=True, return_inverse=True
        )
        rows_per_batch = max_cells // len(columns)
        for start in range(0, len(times), rows_per_batch):
            rows = slice(start, start + rows_per_batch)
            batch_mask = (row >= start) & (row < start + rows_per_batch)
            count = len(times[rows])
            cells: Floats = np.full((count, len(columns)), np.nan)
            cells[row[batch_mask] - start, column[batch_mask]] = incoming[batch_mask]
            force, indices = np.zeros(count, np.bool_), self._indices[point_indices[first[rows]]]
            batch = Batch(tuple(columns), times[rows], [""] * count, cells, force, indices, labels)
            if qualifiers:
                cell_points = np.full(cells.shape, -1)
                cell_points[row[batch_mask] - start, column[batch_mask]] = point_indices[batch_mask]
                for name, points in zip(columns, cell_points.T.tolist(), strict=True):
                    if not qualifiers.keys().isdisjoint(points):
                        batch.qualifiers[name] = [qualifiers.get(point) for point in points]
            yield batch
