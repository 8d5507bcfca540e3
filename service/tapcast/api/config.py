"""Read the configuration file: [sensors.NAME] tables and [[notify]] receivers."""

from pathlib import Path
from typing import Any

from pydantic import ValidationError

from tapcast.errors import BadInputError
from tapcast.runtime.notifications.receivers import Receiver, ReceiverSettings
from tapcast.schema.sensor_names import check_name
from tapcast.schema.spec import Spec, format_validation_error, parse_spec
from tapcast.schema.toml_file import read_toml


def read_config(path: Path) -> dict[str, Spec]:
    document, notify = _read_config_sections(path)
    # Top-level tables such as [bf1] are accepted if there are no [sensors.*] tables.
    sensors = document["sensors"] if document.keys() == {"sensors"} else document
    if not isinstance(sensors, dict) or not all(isinstance(s, dict) for s in sensors.values()):
        raise BadInputError(f"{path}: put each sensor in a table of its own, such as [sensors.bf1]")
    if not (sensors or notify):
        raise BadInputError(f"{path}: it declares no sensor")
    specs = {}
    for name, spec in sensors.items():
        try:
            check_name(name)
            specs[name] = parse_spec(spec)
        except BadInputError as error:
            raise BadInputError(f"{path}: [{name}] {error}") from None
    return specs


def read_receivers(path: Path) -> list[Receiver]:
    receivers: dict[str, Receiver] = {}
    for number, table in enumerate(_read_config_sections(path)[1], 1):
        try:
            settings = ReceiverSettings.model_validate(table, context={"directory": path.parent})
            receiver = Receiver(settings, number)
            if duplicate := receivers.get(receiver.key):
                raise BadInputError(
                    f"url: duplicates that of receiver {duplicate.label}; list the sensors there"
                )
        except (ValidationError, BadInputError) as error:
            message = (
                format_validation_error(error) if isinstance(error, ValidationError) else error
            )
            raise BadInputError(f"{path}: [[notify]] number {number}: {message}") from None
        receivers[receiver.key] = receiver
    return list(receivers.values())


def _read_config_sections(path: Path) -> tuple[dict[str, Any], list[Any]]:
    """Return the document without its [[notify]] tables, and those tables.

    A single-bracket [notify] table without `url` is a sensor of that name.
    """
    document = read_toml(path)
    notify = document.get("notify")
    if isinstance(notify, dict) and "url" in notify:
        raise BadInputError(f"{path}: write [[notify]], with two brackets")
    return document, document.pop("notify") if isinstance(notify, list) else []
