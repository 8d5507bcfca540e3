"""All sensors' specs and a tag-to-sensor index, read without loading any sensor."""

import threading
import time
from collections import defaultdict
from dataclasses import dataclass, field

from tapcast.errors import CorruptDataError, UnavailableError
from tapcast.schema.codec import decode_spec
from tapcast.schema.spec import Spec
from tapcast.store.base import Store

# The cache expires because a replica that crashes mid-change may not update the version.
_CACHE_TTL_SECONDS = 60.0


@dataclass(frozen=True)
class CatalogSnapshot:
    """An immutable view of the catalog, safe to read from any thread."""

    specs: dict[str, Spec | None] = field(default_factory=dict)  # by name; None if corrupt
    sensors_by_tag: dict[str, list[str]] = field(default_factory=dict)
    on_change_sensors: list[str] = field(default_factory=list)  # have an `on_change` input


def get_tags_by_name(spec: Spec) -> dict[str, str]:
    """Return the tag of each input and target, by name. Formula inputs are omitted."""
    measured_inputs = (
        (name, signal_spec) for name, signal_spec in spec.inputs.items() if not signal_spec.formula
    )
    return {
        name: signal_spec.tag or name
        for name, signal_spec in (*measured_inputs, *spec.targets.items())
    }


class Catalog:
    """Caches a `CatalogSnapshot`, and refreshes it from the store."""

    def __init__(self, store: Store) -> None:
        self.cached = CatalogSnapshot()
        self._store = store
        self._version: str | None = None
        self._read_at = 0.0
        self._decoded_specs: dict[bytes, Spec | None] = {}
        self._refresh_lock = threading.Lock()

    def get_snapshot(self) -> CatalogSnapshot:
        """Return the current snapshot, rereading it if its version changed or it expired."""
        requested_at = time.monotonic()
        version = self._store.get_catalog_version()
        with self._refresh_lock:
            if version != self._version or requested_at - self._read_at > _CACHE_TTL_SECONDS:
                if self._store.failed_at > requested_at:
                    raise UnavailableError("the store failed while this request was waiting")
                self.cached = self._build_snapshot(self._store.read_catalog())
                self._version, self._read_at = version, requested_at
            return self.cached

    def _build_snapshot(self, encoded_specs: dict[str, bytes]) -> CatalogSnapshot:
        self._decoded_specs = {
            encoded_spec: self._decoded_specs.get(encoded_spec) or _try_decode_spec(encoded_spec)
            for encoded_spec in encoded_specs.values()
        }
        specs = {name: self._decoded_specs[encoded_specs[name]] for name in sorted(encoded_specs)}
        sensors_by_tag = defaultdict(list)
        on_change = []
        for name, spec in specs.items():
            if spec is not None:
                for tag in set(get_tags_by_name(spec).values()):
                    sensors_by_tag[tag].append(name)
                if any(signal_spec.on_change for signal_spec in spec.inputs.values()):
                    on_change.append(name)
        return CatalogSnapshot(specs, dict(sensors_by_tag), on_change)


def _try_decode_spec(encoded_spec: bytes) -> Spec | None:
    try:
        return decode_spec(encoded_spec)
    except CorruptDataError:
        return None
