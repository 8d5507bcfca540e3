"""Plain-text alarm and notification messages in English and Chinese."""

from datetime import UTC, datetime
from zoneinfo import ZoneInfo

from tapcast.locales import Language, translate
from tapcast.schema.alarms import Alarm, AlarmCondition, NotificationKind
from tapcast.schema.censoring import CensoredValue
from tapcast.schema.reasons import REASONS, Reason
from tapcast.schema.spec import Spec
from tapcast.schema.times import SECOND, format_duration

# English templates, which are also the keys of their translations in `tapcast.locales`.
TEMPLATES = frozendict(
    {
        "likely": (
            "{target} is likely to be {side} {limit} {when}: {value} is predicted, with a"
            " chance of {probability}."
        ),
        "actual": "{target} is {side} {limit}: the lab result of {time} is {value}.",
        "untimed": "{target} is {side} {limit}: the lab result of sample {id} is {value}.",
        "as_of": " Based on the readings of {time}.",
        "limit_high": "above its limit of",
        "limit_low": "below its limit of",
        "now": "now",
        "ahead": "in {horizon}",
        "uncertain": " The prediction is uncertain.",
        "silent": "No reading has come since {time}. Check the gateway.",
        "bad": "There is no usable prediction: {reasons}. Rely on the lab.",
        "overdue": "Lab results for {target} are overdue. Check the lab's feed.",
        "low_skill": (
            "Predictions of {target}{lead} are worse than a simple baseline. Look for a "
            "faulty input or lab result."
        ),
        "lead": " {horizon} ahead",
        "raised": "Alarm",
        "confirmed": "Alarm confirmed",
        "cleared": "Alarm cleared",
        "title limit_high": "{target} high",
        "title limit_low": "{target} low",
        "title silent": "no readings",
        "title bad": "no usable prediction",
        "title overdue": "{target} results overdue",
        "title low_skill": "{target} predicted poorly",
        "normal": "Back to normal. The alarm was: ",
        "stopped": "The plant has stopped. The alarm was: ",
        "superseded": "This can no longer be judged, and may still be so. The alarm was: ",
        "footer": "Time: {time}\nAlarm: {alarm}\nNotice: {notice}",
    }
)


def describe_condition(condition: AlarmCondition, spec: Spec | None, language: Language) -> str:
    horizon = format_duration(condition.horizon or 0)
    if condition.limit is None:
        lead = _format_template("lead", language, horizon=horizon) if condition.horizon else ""
        fields = {"lead": lead, "reasons": _format_reasons(condition.reasons, language)}
        return _sanitize_line(
            _format_template(
                condition.kind, language, **_get_subject_fields(condition, spec), **fields
            )
            + (_format_as_of(condition, spec, language) if condition.kind == "bad" else "")
        )
    target_spec = spec and spec.targets.get(condition.target or "")
    unit = f" {target_spec.unit}" if target_spec and target_spec.unit else ""
    value = f"{condition.value:.{10 if condition.actual else 5}g}"
    if condition.qualifier and condition.value is not None:
        value = str(CensoredValue.from_substitute(condition.qualifier, condition.value))
    text = _format_template(
        "likely" if not condition.actual else "untimed" if condition.time is None else "actual",
        language,
        id=condition.sample_id,
        **_get_subject_fields(condition, spec),
        side=_format_template(condition.kind, language),
        when=_format_template("ahead" if condition.horizon else "now", language, horizon=horizon),
        limit=f"{condition.limit:.10g}{unit}",
        value=value + unit,
        probability=f"{min(condition.probability or 0, 0.99):.0%}",
    )
    if condition.reasons:
        text += _format_template("uncertain", language)
    return _sanitize_line(text + _format_as_of(condition, spec, language))


def _format_as_of(condition: AlarmCondition, spec: Spec | None, language: Language) -> str:
    """Return the sentence that dates a prediction's values, or "" for a lab result."""
    if condition.actual or condition.as_of is None:
        return ""
    return _format_template("as_of", language, time=_format_local_time(condition.as_of, spec))


def format_notification(
    sensor: str, alarm: Alarm, kind: NotificationKind, spec: Spec | None, language: Language
) -> tuple[str, str]:
    """Return the notification's title and body."""
    conditions = {"raised": alarm.initial_condition, "confirmed": alarm.confirmed_condition}
    condition = conditions.get(kind) or alarm.condition
    subject = _format_template(f"title {condition.kind}", language, target=condition.target)
    prefix = (
        _format_template(alarm.cleared_as, language)
        if kind == "cleared" and alarm.cleared_as
        else ""
    )
    ids = {"alarm": alarm.format_id(sensor), "notice": f"{alarm.format_id(sensor)}-{kind}"}
    footer = _format_template(
        "footer", language, time=_format_local_time(dict(alarm.notifications)[kind], spec), **ids
    )
    title = _sanitize_line(f"{_format_template(kind, language)}: {sensor}, {subject}")
    return title, f"{prefix}{describe_condition(condition, spec, language)}\n{footer}"


def _format_template(key: str, language: Language, **fields: object) -> str:
    return translate(TEMPLATES[key], language).format(**fields)


def _get_subject_fields(condition: AlarmCondition, spec: Spec | None) -> dict[str, object]:
    return {"target": condition.target, "time": _format_local_time(condition.time or 0, spec)}


def _format_reasons(reasons: list[Reason], language: Language) -> str:
    if language == "en":
        return "; ".join(reason.message for reason in reasons)
    # `Reason.message` is stored in English, so translate the code's label instead.
    labels = (
        f"{reason.input or ''} {translate(REASONS[reason.code].label, language)}".strip()
        for reason in reasons
        if reason.code in REASONS  # another release may have stored an unknown code
    )
    return "；".join(dict.fromkeys(labels))


def _format_local_time(time: int, spec: Spec | None) -> str:
    zone = ZoneInfo(spec.timezone) if spec and spec.timezone else UTC
    return datetime.fromtimestamp(time // SECOND, zone).isoformat(" ")


def _sanitize_line(text: str) -> str:
    """Replace non-printable characters with spaces, so a name cannot inject a header or a line."""
    return "".join(character if character.isprintable() else " " for character in text)
