"""`--check` for one query."""

from contextlib import closing

from tapcast.client import Json
from tapcast.connectors.check_report import CheckReport, find_sensor
from tapcast.connectors.clock import get_current_time
from tapcast.connectors.config import SqlConfig
from tapcast.connectors.sql.database import Database
from tapcast.connectors.sql.rows import is_result, parse_results
from tapcast.schema.limits import MAX_CLOCK_LEAD
from tapcast.schema.times import format_time

_MAX_EXAMPLES = 3


def check_query(config: SqlConfig, sensors: list[Json] | None, report: CheckReport) -> None:
    """Run the query once and check its rows. `sensors` is None if Tapcast is down."""
    spec: Json = {}
    with report.check_subject(f"sensor {config.sensor}"):
        if sensors is not None:
            spec = find_sensor(config.sensor, sensors).get("spec") or {}
    zone = config.timezone or spec.get("timezone")
    with closing(Database(config)) as database:
        columns, rows = table = database.fetch_rows(config.start, zone)
    report.print_ok(f"{database.name} gives {len(rows):,} rows of {', '.join(columns)}")
    if not spec:
        return
    results = parse_results(table, spec["targets"], zone)
    non_numeric = [
        f"{value!r:.40} is not a number (id {key.id!r:.60})"
        for key, values in results.samples.items()
        for value in values.values()
        if not is_result(value)
    ]
    numeric_count = sum(len(values) for values in results.samples.values()) - len(non_numeric)
    if unusable := results.faults + non_numeric:
        print_result = report.print_note if numeric_count else report.print_fault
        print_result(f"{len(unusable):,} cannot be used: {'; '.join(unusable[:_MAX_EXAMPLES])}")
    if times := [key.time for key, values in results.samples.items() if key.time and values]:
        latest_message = f"the latest sample time is {format_time(max(times))}"
        if max(times) > get_current_time() + MAX_CLOCK_LEAD:
            report.print_fault(f"{latest_message}, which is in the future; check timezone")
        else:
            report.print_ok(latest_message)
