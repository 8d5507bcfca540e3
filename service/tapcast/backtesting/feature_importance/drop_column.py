"""Drop-column importance of each input, and backward elimination of redundant inputs."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Literal

from tapcast.sensor.scoring.significance import (
    MarginFunction,
    compute_autocorrelated_margin,
    compute_gain,
)
from tapcast_solvers.samples import Floats

# `needed`: the spec requires it. `stands_in`: negligible alone, but significant once the `could_go`
# inputs are removed.
Advice = Literal["keep", "stands_in", "needed", "unclear", "could_go"]
Group = tuple[str, ...]

NEGLIGIBLE_RMSE_INCREASE = 0.01  # relative, for all the removed inputs together
_MAX_UPPER_BOUND = 0.05  # limit on that increase's upper confidence bound
MAX_GROUPS = 40  # with more inputs than this, they are dropped in groups
_INITIAL_SINGLETON_COUNT, _INITIAL_GROUP_COUNT = 16, 8


@dataclass(frozen=True)
class RmseIncrease:
    """The relative increase in RMSE, with its confidence interval. 0.15 means 15%."""

    value: float
    lower: float
    upper: float


@dataclass(frozen=True)
class DropResult:
    """The RMSE increase from dropping an input's group, and the resulting advice."""

    cost: RmseIncrease
    group_size: int
    advice: Advice


def compute_drop_importance(
    names: list[str],
    compute_errors_without: Callable[[Collection[str]], Floats],
    dependents: Mapping[str, Collection[str | None]],
    significant_inputs: Collection[str] = (),
    compute_margin: MarginFunction = compute_autocorrelated_margin,
) -> dict[str, DropResult]:
    """Return a DropResult for each of `names`, most correlated first, in about 100 fits at most.

    `dependents` lists the formulas that use each input, and None if the spec requires it.
    `significant_inputs` are never removed: a zero cost means the model has not yet fitted them.
    """
    full_model_errors = compute_errors_without(())
    costs = _compute_group_costs(
        names,
        lambda group: _compute_rmse_increase(
            compute_errors_without(group), full_model_errors, compute_margin
        ),
    )
    removed_inputs: list[str] = []
    errors, dropped = full_model_errors, {}

    def get_sort_key(group: Group) -> tuple[bool, bool, float]:
        """Sort significant inputs last, and formulas before their operands."""
        return (
            any(name in significant_inputs for name in group),
            any(map(dependents.get, group)),
            costs[group].value,
        )

    # Remove cumulatively, so that one of two redundant inputs is retained.
    for group in sorted(costs, key=get_sort_key):
        removable = [name for name in group if set(dependents.get(name, ())) <= set(removed_inputs)]
        advice: Advice = "keep" if _is_significant(costs[group]) else "unclear"
        if removable and costs[group].value <= NEGLIGIBLE_RMSE_INCREASE:
            candidate_errors = compute_errors_without([*removed_inputs, *removable])
            step = _compute_rmse_increase(candidate_errors, errors, compute_margin)
            total = _compute_rmse_increase(candidate_errors, full_model_errors, compute_margin)
            is_negligible = (
                max(step.value, total.value) <= NEGLIGIBLE_RMSE_INCREASE
                and total.upper <= _MAX_UPPER_BOUND
            )
            if is_negligible and not any(name in significant_inputs for name in removable):
                removed_inputs = [*removed_inputs, *removable]
                errors = candidate_errors
                advice = "could_go"
            elif _is_significant(step):
                advice = "stands_in"
        for name in group:
            input_advice = advice if name in removable or advice == "keep" else "needed"
            # may hold for only some members
            is_ambiguous = len(group) > 1 and input_advice in ("keep", "stands_in")
            dropped[name] = DropResult(
                costs[group], len(group), "unclear" if is_ambiguous else input_advice
            )
    return dropped


def _compute_group_costs(
    names: list[str], compute_cost: Callable[[Group], RmseIncrease]
) -> dict[Group, RmseIncrease]:
    """Return the cost of each group of `names`, splitting the costliest up to MAX_GROUPS."""
    singleton_count = len(names) if len(names) <= MAX_GROUPS else _INITIAL_SINGLETON_COUNT
    rest = (
        tuple(names[singleton_count + offset :: _INITIAL_GROUP_COUNT])
        for offset in range(_INITIAL_GROUP_COUNT)
    )
    groups = [*((name,) for name in names[:singleton_count]), *filter(None, rest)]
    costs = {group: compute_cost(group) for group in groups}
    while len(costs) < MAX_GROUPS and (shared := [group for group in costs if len(group) > 1]):
        del costs[worst := max(shared, key=lambda group: costs[group].value)]
        costs |= {half: compute_cost(half) for half in (worst[::2], worst[1::2])}
    return costs


def _compute_rmse_increase(
    errors: Floats, reference: Floats, compute_margin: MarginFunction
) -> RmseIncrease:
    improvement = compute_gain(errors, reference, compute_margin)
    assert improvement is not None
    return RmseIncrease(0.0 - improvement.value, 0.0 - improvement.upper, 0.0 - improvement.lower)


def _is_significant(cost: RmseIncrease) -> bool:
    return cost.lower > 0 and cost.value > NEGLIGIBLE_RMSE_INCREASE
