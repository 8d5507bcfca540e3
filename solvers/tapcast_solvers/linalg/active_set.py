"""The dual of ε-insensitive SVR on a sliding window, solved exactly by an active-set method.

    minimise ½ βᵀKβ - yᵀβ + ε Σ|βᵢ|        subject to Σβᵢ = 0 and |βᵢ| ≤ C

A sample's negative gradient is gᵢ = (y - Kβ)ᵢ minus the slope of ε|βᵢ|. The KKT conditions require
one bias b such that each sample has gᵢ = b or is blocked by a bound. A Newton step moves the margin
set's coefficients together until gᵢ = b for all of them, or one reaches a bound and leaves. Then
the worst violator joins. The objective only decreases, so no set is solved twice.
"""

import numpy as np

from tapcast_solvers.contract import SolverStats
from tapcast_solvers.linalg.dispersion import compute_std
from tapcast_solvers.linalg.kernels import Kernel
from tapcast_solvers.linalg.margin import MarginSet
from tapcast_solvers.samples import Bools, Floats, Ints

# The largest accepted KKT violation, relative to the smaller of the target's std and C.
TOLERANCE = 1e-7
# Relative to the largest coefficient. A smaller distance from a bound is rounding error.
ROUNDING_TOLERANCE = 1e-11
# Only rounding error could exhaust this limit.
MAX_ROUNDS_PER_SAMPLE = 30


class ActiveSetSvr:
    """An SVR's coefficients and bias, kept optimal as samples come and go.

    Arrays have one entry for each slot. A slot that is not occupied has coefficient 0.
    """

    keys: Ints
    occupied: Bools
    points: Floats
    coefficients: Floats
    bias: float
    target_std: float

    def __init__(self, kernel: Kernel, penalty: float, epsilon: float, stats: SolverStats) -> None:
        self._kernel, self._penalty, self._epsilon, self._stats = kernel, penalty, epsilon, stats

    def fit(self, keys: Ints, points: Floats, y: Floats) -> None:
        """Solve from scratch for one or more samples."""
        self.keys, self.points, self._y = keys.copy(), points.copy(), y.copy()
        self.occupied, self.coefficients = np.ones(len(y), dtype=np.bool_), np.zeros(len(y))
        self.margin = MarginSet(self._kernel(points, points))
        self._median = float(np.median(y))
        self._errors = y - self._median  # y - median - Kβ
        self._stats.rebuilds += 1
        self._optimize()

    def update(self, keys: Ints, points: Floats, y: Floats, removed: Ints) -> bool:
        """Add these samples and drop `removed`. After False, only `fit` may be called."""
        if (
            len(keys) + len(removed) > 4 + len(self.keys) // 2
            or len(removed) == self.occupied.sum()
        ):
            return False
        for key, point, target in zip(keys.tolist(), points, y.tolist(), strict=True):
            self._add_sample(key, point, target)
        for key in removed.tolist():
            self._remove_sample(int(np.argmax(self.occupied & (self.keys == key))))
        self._stats.updates += len(keys) + len(removed)
        return self._optimize()

    @property
    def residuals(self) -> Floats:
        """y - f(x) for the occupied slots."""
        return self._errors[self.occupied] + (self._median - self.bias)

    def _add_sample(self, key: int, point: Floats, target: float) -> None:
        if self.occupied.all():
            self._add_slots(1 + len(self.keys) // 32)
        slot = int(self.occupied.argmin())
        self.keys[slot], self.points[slot], self._y[slot] = key, point, target
        self.occupied[slot] = True
        row = self._kernel(point[None], self.points)[0]
        self.margin.set_row(slot, row)
        self._errors[slot] = target - self._median - row @ self.coefficients
        if abs(self._errors[slot] + self._median - self.bias) <= self._epsilon:
            self._stats.untouched += 1

    def _remove_sample(self, slot: int) -> None:
        self._errors += self.coefficients[slot] * self.margin.get_row(slot)
        if slot in self.margin:
            self.margin.remove(slot)
        self.coefficients[slot], self.occupied[slot] = 0, False

    def _add_slots(self, count: int) -> None:
        self.keys, self.occupied = np.pad(self.keys, (0, count)), np.pad(self.occupied, (0, count))
        self._y, self._errors = np.pad(self._y, (0, count)), np.pad(self._errors, (0, count))
        self.coefficients = np.pad(self.coefficients, (0, count))
        self.points = np.pad(self.points, ((0, count), (0, 0)))
        self.margin.add_slots(count)

    def _optimize(self) -> bool:
        """Step until the KKT conditions hold, or return False at the limit of rounds."""
        self.target_std = compute_std(self._y[self.occupied])
        tolerance = TOLERANCE * min(self.target_std, self._penalty)
        for _ in range(MAX_ROUNDS_PER_SAMPLE * len(self.keys)):
            self._rounding = ROUNDING_TOLERANCE * float(np.abs(self.coefficients).max())
            surplus = float(self.coefficients.sum())
            if abs(surplus) > self._rounding:
                self._restore_zero_sum(surplus)
                continue
            (increase_slot, highest), (decrease_slot, lowest) = self._find_worst_violators()
            # An empty margin set leaves a range of biases. Like LIBSVM, take its middle.
            bias = (highest + lowest) / 2
            self.bias = self._median + bias
            self._stats.residual = max(highest - lowest, 0) / self.target_std
            if highest - lowest <= tolerance + self._rounding + ROUNDING_TOLERANCE * abs(bias):
                return True
            if len(self.margin) and self._compute_margin_gradients().sum() > bias * len(
                self.margin
            ):
                self._add_to_margin(decrease_slot, -1.0)
            else:
                self._add_to_margin(increase_slot, 1.0)
            while len(self.margin) > 1 and self._apply_newton_step(0.0):
                pass
        self._stats.fallbacks += 1
        return False

    def _find_worst_violators(self) -> tuple[tuple[int, float], tuple[int, float]]:
        """Return (slot, gᵢ) for the highest gᵢ whose β can increase, and the lowest whose β can
        decrease.
        """
        beta, width = self.coefficients, 2 * self._epsilon
        rise = self._errors + width * (beta < 0)
        fall = self._errors - width * (beta > 0)
        rise[~self.occupied | (beta >= self._penalty)] = -np.inf
        fall[~self.occupied | (beta <= -self._penalty)] = np.inf
        increase_slot, decrease_slot = int(rise.argmax()), int(fall.argmin())
        highest = float(rise[increase_slot]) - self._epsilon
        lowest = float(fall[decrease_slot]) + self._epsilon
        return (increase_slot, highest), (decrease_slot, lowest)

    def _compute_margin_gradients(self) -> Floats:
        return self._errors[self.margin.members] - self._epsilon * self.margin.signs

    def _restore_zero_sum(self, surplus: float) -> None:
        """Restore Σβ = 0 after removals, by moving the margin set's coefficients."""
        if not len(self.margin):
            (increase_slot, _), (decrease_slot, _) = self._find_worst_violators()
            self._add_to_margin(decrease_slot if surplus > 0 else increase_slot, -np.sign(surplus))
        self._apply_newton_step(-surplus)

    def _add_to_margin(self, slot: int, direction: float) -> None:
        if slot not in self.margin:
            self.margin.add(slot, np.sign(self.coefficients[slot]) or direction)

    def _apply_newton_step(self, total: float) -> bool:
        """Take a Newton step that adds `total` to Σβ. Return True if a bound shortened it."""
        self._stats.iterations += 1
        members, signs = self.margin.members, self.margin.signs
        gradients = self._compute_margin_gradients()
        gradients -= gradients[0]  # the bias absorbs a constant; removing it saves precision
        _, direction = self.margin.solve(total, gradients)
        change = direction @ self.margin.rows
        length = 1.0
        if not total and (slope := float(direction @ gradients)) > 0:
            # The ridge shortens a step between rows that are nearly the same, so go further;
            # but only much further, since an exact line search at every step zigzags.
            curvature = float(direction @ change[members])
            if slope > 3 * curvature:
                length = slope / curvature if curvature > 0 else np.inf

        magnitudes, growth = self.coefficients[members] * signs, direction * signs
        distance_to_bound = np.where(growth > 0, self._penalty - magnitudes, magnitudes)
        with np.errstate(all="ignore"):
            step_length = float(np.fmin.reduce(distance_to_bound / np.abs(growth), initial=length))
        magnitudes += step_length * growth
        self._errors -= step_length * change

        empty, full = magnitudes <= self._rounding, magnitudes >= self._penalty - self._rounding
        magnitudes[empty], magnitudes[full] = 0, self._penalty
        self.coefficients[members] = magnitudes * signs
        for slot in members[empty | full].tolist():
            self.margin.remove(slot)
        return step_length < length
