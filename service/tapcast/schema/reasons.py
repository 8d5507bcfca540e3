"""The table of status reasons, and the function that builds a `Reason` from one of its rows."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

# The status that a reason causes. With "no_value", the status is bad and the value is withheld.
type Severity = Literal["uncertain", "bad", "no_value"]
# Which of `Reason.input` and `Reason.target` are set. "sensor" sets neither.
type Scope = Literal["sensor", "input", "target", "input_and_target"]


@dataclass(frozen=True)
class ReasonDefinition:
    """One row of `REASONS`."""

    severity: Severity
    scope: Scope
    label: str  # shown on the pages and in notifications; translated in `tapcast.locales`
    template: str  # of `Reason.message`, in `str.format` syntax
    variants: Mapping[str, str] = frozendict()  # templates for other causes, by name

    @property
    def status(self) -> Literal["uncertain", "bad"]:
        return "uncertain" if self.severity == "uncertain" else "bad"


REASONS: Mapping[str, ReasonDefinition] = frozendict(
    {
        "no_readings": ReasonDefinition(
            "no_value", "sensor", "No readings yet", "no reading has come yet"
        ),
        "too_few_results": ReasonDefinition(
            "no_value",
            "target",
            "Too few lab results",
            "{target} has {count} of the {min_count} lab results that a first prediction needs",
        ),
        "no_inputs": ReasonDefinition(
            "no_value", "sensor", "No usable input", "no input has a fresh, usable value"
        ),
        "no_answer": ReasonDefinition(
            "no_value",
            "target",
            "The model gave no answer",
            "the model gave no finite answer for {target}",
        ),
        "stopped": ReasonDefinition(
            "no_value",
            "input",
            "The plant is stopped",
            "the plant is stopped, according to {input}",
        ),
        "restarting": ReasonDefinition(
            "uncertain",
            "sensor",
            "The plant has just restarted",
            "the plant restarted {duration} ago",
        ),
        "warming_up": ReasonDefinition(
            "uncertain", "target", "Still learning", "{target} has only {count} lab results so far"
        ),
        "untuned_model": ReasonDefinition(
            "uncertain",
            "target",
            "The model is not tuned yet",
            "the model of {target} has not yet been tuned and scored on its lab results",
        ),
        "missing_input": ReasonDefinition(
            "uncertain", "input", "Never reported", "{input} has not been reported"
        ),
        "stale_input": ReasonDefinition(
            "uncertain", "input", "Not reporting", "{input} has not been reported for {duration}"
        ),
        "stale_result_input": ReasonDefinition(
            "uncertain",
            "input_and_target",
            "A lab result that the model uses is missing",
            "{target} is predicted from {input}, whose newest usable result is {duration} old",
            {"absent": "{target} is predicted from {input}, which has no usable result"},
        ),
        "bad_input": ReasonDefinition(
            "uncertain",
            "input",
            "Bad quality",
            "{input} is marked as bad",
            {
                "formula": (
                    "{input} cannot be computed as {formula:.80}: an operand has no usable value,"
                    " or the result is undefined, as in a division by zero"
                )
            },
        ),
        "invalid_input": ReasonDefinition(
            "uncertain",
            "input",
            "Outside its valid range",
            "{input} is {value:.6g}, outside its valid range",
        ),
        "excluded_input": ReasonDefinition("uncertain", "input", "Excluded", "{input} is excluded"),
        "conflicting_sources": ReasonDefinition(
            "uncertain",
            "input",
            "Gateways disagree",
            "two gateways give different values for {input}",
        ),
        "stuck_input": ReasonDefinition(
            "uncertain", "input", "Stuck", "{input} has not moved from {value:.6g} for {duration}"
        ),
        "hung_inputs": ReasonDefinition(
            "no_value",
            "sensor",
            "All inputs have stopped changing",
            "the inputs have all stopped moving, as when a controller hangs",
        ),
        "unmeasured_inputs": ReasonDefinition(
            "bad",
            "sensor",
            "Too little was measured",
            "most of what the model relies on was not measured",
        ),
        "recent_gap": ReasonDefinition(
            "uncertain",
            "input",
            "A recent gap in the readings",
            "{input} was not measured for part of the time that the model looks back on",
        ),
        "spiking_input": ReasonDefinition(
            "uncertain", "input", "Sudden jump", "{input} jumped by {jump:.4g}"
        ),
        "out_of_range_input": ReasonDefinition(
            "uncertain",
            "input",
            "Outside the training range",
            "{input} is {value:.6g}, well outside the range that the model has learnt from",
        ),
        "unfamiliar_inputs": ReasonDefinition(
            "uncertain",
            "input",
            "Unfamiliar conditions",
            "the inputs are unlike any that the model has learnt from, above all {input}",
            {
                "new_label": "{input} is {label}, which the model has not learnt",
                "past_excursion": (
                    "{input} was lately well outside the range that the model has learnt from"
                ),
            },
        ),
        "overdue_results": ReasonDefinition(
            "uncertain",
            "target",
            "Lab results are overdue",
            "the newest lab result for {target} is {duration} old",
        ),
        "readings_behind": ReasonDefinition(
            "uncertain",
            "target",
            "The readings lag behind the lab",
            "lab results for {target} are {duration} newer than the readings",
        ),
        "gross_result": ReasonDefinition(
            "uncertain",
            "target",
            "The last lab result is an outlier",
            "the newest lab result for {target} is far from all others, and not yet confirmed",
        ),
        "wide_interval": ReasonDefinition(
            "uncertain",
            "target",
            "The interval is unusually wide",
            "the interval for {target} is {ratio:.2g} times its usual width",
        ),
        "low_skill": ReasonDefinition(
            "uncertain",
            "target",
            "Lately worse than a simple baseline",
            "{target} has lately been predicted worse than by {baseline}",
        ),
        "bias": ReasonDefinition(
            "uncertain",
            "target",
            "Recent predictions are biased",
            "{target} has lately been predicted too {side}, by about {offset:.3g}",
        ),
        "missed_results": ReasonDefinition(
            "uncertain",
            "target",
            "Recent lab results fell outside the interval",
            "recent lab results for {target} fell outside their intervals",
        ),
        "flat_target": ReasonDefinition(
            "uncertain",
            "target",
            "The lab results have hardly varied",
            "{target} has hardly varied, so the model has learnt little",
        ),
        "implausible_value": ReasonDefinition(
            "uncertain",
            "target",
            "The value is not plausible",
            "the model gives {value:.4g} for {target}, which is well outside its valid range",
            {"negative": "the model gives {value:.4g} for {target}, which is well below 0"},
        ),
        "unconfirmed_model": ReasonDefinition(
            "uncertain",
            "target",
            "The upgraded model is not confirmed",
            "an upgrade refitted the frozen model of {target}; an admin must confirm it",
        ),
        "against_effect": ReasonDefinition(
            "no_value",
            "input_and_target",
            "The model goes against this input's declared effect",
            (
                "more {input} {declared} {target} by its declared effect, but {modelled} it "
                "in the model: the history shows when operators move {input}, and not what "
                "moving it does"
            ),
        ),
    }
)
# Variants of every code: a formula input inherits the code of a faulty operand.
_SHARED_VARIANTS = frozendict(operand="{input} is computed from {operand}, which has a fault")

if TYPE_CHECKING:  # a type checker cannot derive a Literal from a table
    ReasonCode = str
else:
    ReasonCode = Literal[*REASONS]

BAD_STATUS_CODES = frozenset(code for code, row in REASONS.items() if row.status == "bad")
NO_VALUE_CODES = frozenset(code for code, row in REASONS.items() if row.severity == "no_value")


@dataclass(frozen=True)
class Reason:
    """Why a prediction is not `good`, and the input or target that it concerns."""

    code: ReasonCode
    message: str
    input: str | None = None
    target: str | None = None


def build_reason(
    code: ReasonCode,
    variant: str | None = None,
    *,
    input: str | None = None,
    target: str | None = None,
    **fields: object,
) -> Reason:
    """Build the reason `code`, formatting its template, or that of `variant`, with the keywords.

    Raise ValueError unless `input` and `target` are set as the code's scope requires.
    """
    definition = REASONS[code]
    scope = definition.scope
    if (input is not None, target is not None) != ("input" in scope, "target" in scope):
        raise ValueError(f"reason {code} has scope {scope!r}, got {input=} and {target=}")
    template = definition.template
    if variant:
        template = definition.variants.get(variant) or _SHARED_VARIANTS[variant]
    return Reason(code, template.format(input=input, target=target, **fields), input, target)
