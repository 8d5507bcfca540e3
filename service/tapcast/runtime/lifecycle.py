"""Create, reconfigure, restore and delete sensors."""

import json
from contextlib import suppress

import tomli_w

from tapcast.audit.model_versions import find_version
from tapcast.errors import BadInputError, ConflictError, NotFoundError, UnavailableError
from tapcast.runtime.handle import Action, SensorHandle
from tapcast.runtime.limits import Limits
from tapcast.schema.audit import Author
from tapcast.schema.codec import encode_spec
from tapcast.schema.events import ChallengerChanged, ChallengerPromoted, Event, SpecChanged
from tapcast.schema.limits import MAX_INPUTS
from tapcast.schema.spec import Spec
from tapcast.sensor.memory import estimate_predictor_bytes
from tapcast.sensor.registry.challenger import build_challenger_spec
from tapcast.sensor.registry.versions import OutdatedVersionError
from tapcast.sensor.sensor import Sensor
from tapcast.store.base import LogPosition, Store, make_not_found_error


class Lifecycle:
    """Applies lifecycle operations, enforcing the resource limits and the configuration file."""

    def __init__(self, store: Store, limits: Limits) -> None:
        self.declared_specs: dict[str, Spec] = {}  # from the configuration file
        self._store, self._limits = store, limits

    def put_spec(self, handle: SensorHandle, spec: Spec, author: Author) -> bool:
        if self.declared_specs.get(handle.name, spec) != spec:
            raise self._make_declared_sensor_error(handle.name)
        self._check_memory_budget(spec)

        if author.if_match:
            _require_existing_sensor(handle)

        def apply_spec(sensor: Sensor, now: int) -> bool:
            is_new = handle.state is None
            if is_new:
                self._check_sensor_limit()
            if is_new or sensor.spec != spec:
                sensor.apply_command(SpecChanged(spec, now))
            return is_new

        return handle.update(with_author(apply_spec, author), store_spec=True)

    def activate_version(self, handle: SensorHandle, name: str, author: Author) -> None:
        sensor = handle.load_state().sensor
        sensor.require_current_etags(author.if_match)
        if sensor.version.name == name:
            return
        try:
            version = find_version(self._store, handle.name, name)
        except OutdatedVersionError as error:
            spec = error.spec.with_operating_settings(sensor.spec)
            raise ConflictError(f"{error}:\n\n{self._format_spec(handle.name, spec)}") from None
        self._check_declared_spec(handle.name, version.spec.with_operating_settings(sensor.spec))
        self._check_memory_budget(version.spec)
        self._apply_spec_event(handle, lambda _, now: version.to_activation_event(now), author)

    def start_challenger(self, handle: SensorHandle, changes: object, author: Author) -> None:
        def build_start_event(sensor: Sensor, now: int) -> Event:
            spec = build_challenger_spec(sensor.spec, changes)
            self._check_memory_budget(sensor.spec, spec)
            if len(sensor.spec.inputs | spec.inputs) > MAX_INPUTS:
                raise BadInputError(
                    "inputs: the live model and the challenger together may have at most "
                    f"{MAX_INPUTS}"
                )
            return ChallengerChanged(spec, now)

        self._apply_spec_event(handle, build_start_event, author)

    def end_challenger(self, handle: SensorHandle, author: Author) -> None:
        def build_end_event(sensor: Sensor, now: int) -> Event:
            sensor.require_challenger()
            return ChallengerChanged(None, now)

        self._apply_spec_event(handle, build_end_event, author)

    def promote_challenger(self, handle: SensorHandle, author: Author) -> None:
        def build_promotion_event(sensor: Sensor, now: int) -> Event:
            challenger_predictors = sensor.require_challenger().predictors
            self._check_declared_spec(handle.name, challenger_predictors.spec)
            if sensor.require_challenger().has_missing_forecast(sensor.live):
                raise ConflictError(
                    "the challenger has no value yet, so promoting it would interrupt predictions"
                )
            return ChallengerPromoted(now)

        self._apply_spec_event(handle, build_promotion_event, author)

    def _apply_spec_event(
        self, handle: SensorHandle, build_event: Action[Event], author: Author
    ) -> None:
        """Apply the event from `build_event` and store the spec, whose tags may change."""
        handle.load_state()  # raise if missing, as `store_spec` would create the sensor

        def apply_event(sensor: Sensor, now: int) -> None:
            sensor.apply_command(build_event(sensor, now))

        handle.update(with_author(apply_event, author), store_spec=True)

    def _check_declared_spec(self, name: str, spec: Spec) -> None:
        """Raise ConflictError if the configuration file declares a different spec."""
        if self.declared_specs.get(name, spec) != spec:
            raise ConflictError(
                f"{self._make_declared_sensor_error(name)}, to:\n\n{self._format_spec(name, spec)}"
            )

    def _format_spec(self, name: str, spec: Spec) -> str:
        """Format `spec` as TOML for a declared sensor, and otherwise as JSON."""
        if name in self.declared_specs:
            return tomli_w.dumps({"sensors": {name: spec.to_json()}})
        return json.dumps(spec.to_json(), ensure_ascii=False)

    def delete_sensor(self, handle: SensorHandle, author: Author) -> None:
        if handle.name in self.declared_specs:
            raise self._make_declared_sensor_error(handle.name)
        if author.if_match:
            handle.load_state().sensor.require_current_etags(author.if_match)
        existed = self._store.delete_sensor(handle.name)
        handle.reset()
        if not existed:
            raise make_not_found_error(handle.name)

    def check_can_create(self, name: str) -> None:
        if self._store.get_head(name) is not None:
            raise _make_name_conflict_error(name)
        self._check_sensor_limit()

    def install_sensor(
        self, handle: SensorHandle, sensor: Sensor, position: LogPosition, snapshot: bytes
    ) -> None:
        self._check_memory_budget(sensor.spec)
        if not self._store.install_sensor(
            handle.name, position, snapshot, encode_spec(sensor.write_spec)
        ):
            raise _make_name_conflict_error(handle.name)
        # An empty log entry gives a position for a second snapshot, in case the first is corrupted.
        with suppress(UnavailableError):
            handle.update(lambda *_: None, store_spec=True)
            handle.load_state().replay_seconds = float("inf")

    def _check_sensor_limit(self) -> None:
        if self._store.count_sensors() >= self._limits.max_sensors:
            raise ConflictError(f"the limit of {self._limits.max_sensors:,} sensors is reached")

    def _check_memory_budget(self, *specs: Spec) -> None:
        """Raise BadInputError if `specs` together exceed the budget. The last is the new spec."""
        required_bytes = sum(
            estimate_predictor_bytes(spec) * len(spec.predictor_labels) for spec in specs
        )
        budget = self._limits.memory_bytes
        if required_bytes > budget:
            raise BadInputError(
                f"window: {specs[-1].window} samples of {len(specs[-1].inputs)} inputs for each "
                "target and horizon need "
                f"{required_bytes >> 20:,} MiB, and the memory budget is {budget >> 20:,} MiB; "
                "use a smaller window or fewer inputs, or raise TAPCAST_MEMORY_MB"
            )

    def _make_declared_sensor_error(self, name: str) -> ConflictError:
        return ConflictError(f"sensor {name!r} is set by the configuration file: change it there")


def with_author[T](action: Action[T], author: Author) -> Action[T]:
    """Wrap `action` so that it requires `author.if_match`, and its audit records name `author`.

    The check runs again with `action` after a conflicting append, so it holds across replicas.
    """

    def run_with_author(sensor: Sensor, now: int) -> T:
        sensor.require_current_etags(author.if_match)
        result = action(sensor, now)
        sensor.attach_author(author)
        return result

    return run_with_author if author or author.if_match else action


def _require_existing_sensor(handle: SensorHandle) -> None:
    try:
        handle.load_state()
    except NotFoundError:
        raise ConflictError(
            f"if_match: sensor {handle.name!r} does not exist; omit if_match to create it"
        ) from None


def _make_name_conflict_error(name: str) -> ConflictError:
    return ConflictError(
        f"there is already a sensor {name!r:.210}: delete it first, or restore under another name"
    )
