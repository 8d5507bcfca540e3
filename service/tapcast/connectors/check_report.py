"""The lines that `--check` prints."""

from collections.abc import Iterator
from contextlib import contextmanager

from tapcast.client import Json
from tapcast.errors import NotFoundError, TapcastError
from tapcast.schema.suggestions import format_suggestion


class CheckReport:
    """Prints check results under the current subject, and counts the faults."""

    def __init__(self) -> None:
        self.fault_count = 0
        self._subject = ""

    @contextmanager
    def check_subject(self, subject: str) -> Iterator[None]:
        """Set the subject for a block. A TapcastError is printed as a fault and suppressed."""
        previous_subject, self._subject = self._subject, subject
        try:
            yield
        except TapcastError as error:
            self.print_fault(str(error))
        finally:
            self._subject = previous_subject

    def print_ok(self, text: str) -> None:
        self._print_line("ok", text)

    def print_note(self, text: str) -> None:
        self._print_line("note", text)

    def print_fault(self, text: str) -> None:
        self.fault_count += 1
        self._print_line("FAULT", text)

    def _print_line(self, label: str, text: str) -> None:
        print(f"{label:5} {self._subject}: {text}", flush=True)


def find_sensor(name: str, sensors: list[Json]) -> Json:
    by_name = {sensor["name"]: sensor for sensor in sensors}
    if name not in by_name:
        raise NotFoundError(f"there is no sensor {name!r}{format_suggestion(name, by_name)}")
    return by_name[name]
