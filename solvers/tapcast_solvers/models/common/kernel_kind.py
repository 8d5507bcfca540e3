"""The settings, the lag (NARX) features and the grid search that the published kinds share."""

from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar, Self

import numpy as np

from tapcast_solvers.contract import Kind
from tapcast_solvers.linalg.kernels import POSITIVE_KERNELS, Kernel, make_kernel
from tapcast_solvers.models.common.checks import check_choice, check_count, check_range
from tapcast_solvers.models.common.scaling import Scaling
from tapcast_solvers.past import Past
from tapcast_solvers.samples import NO_INPUT, Floats, Layout, Samples, select_evenly_spaced
from tapcast_solvers.tuning.grid import PENALTY_RANGE, WIDTH_RANGE, SearchResult, search_lssvr

MAX_LAGS = 16  # steps
MIN_SEARCH_SAMPLES = 5  # samples
# Before any search: a mild penalty, and a kernel wide enough to be nearly linear.
DEFAULT_PENALTY = 30.0  # γ
DEFAULT_WIDTH = 16.0  # σ² for each feature
# Freezing searches on this many samples, with a forecast gap of this fraction of the window.
FROZEN_SEARCH_SAMPLES, FROZEN_GAP_FRACTION = 250, 0.1


@dataclass(frozen=True)
class KernelKind[P](Kind[P]):
    """The base of the published kinds. Their parameters use the settings' names.

    Features are the inputs now and 1 to `lags` steps ago, then the newest results.
    `penalty` and `sigma2` are searched unless given.
    """

    kernels: ClassVar[tuple[str, ...]] = POSITIVE_KERNELS
    max_penalty: ClassVar[float] = 1e12

    lags: int = 1
    result_lags: int | None = None  # how many results; by default, as many as `lags`
    penalty: float | None = None
    sigma2: float | None = None
    kernel: str = "rbf"
    degree: int = 2

    def __post_init__(self) -> None:
        check_count("lags", self.lags, 0, MAX_LAGS)
        check_count("result_lags", self.result_lags, 0, MAX_LAGS)
        check_range("penalty", self.penalty, 1 / self.max_penalty, self.max_penalty)
        check_range("sigma2", self.sigma2, low=1e-4)
        check_choice("kernel", self.kernel, self.kernels)
        check_count("degree", self.degree, 1, 5)

    @property
    def is_tunable(self) -> bool:
        return self.penalty is None or self.sigma2 is None

    def build_layout(self, input_count: int, gap: float) -> Layout:
        return Layout.from_blocks(input_count, self.lags + 1, self._result_lag_count, gap)

    def compute_features(self, past: Past) -> Floats:
        lagged = past.get_values_at(np.arange(self.lags + 1, dtype=np.float64))
        rows, ages, input_count = lagged.shape
        readings = lagged.reshape(rows, ages * input_count)
        return (
            np.hstack([readings, past.get_results(self._result_lag_count)[0]])
            if self._result_lag_count
            else readings
        )

    def tune(self, window: Samples, layout: Layout, start: P | None) -> P:
        """Run the full grid search. It is cheap, so `start` is ignored."""
        if not self.is_tunable or len(window) < MIN_SEARCH_SAMPLES:
            return self.prepare(window, layout)
        return self.with_search_result(self.search(window, layout)).prepare(window, layout)

    def freeze(self, parameters: P, window: Samples, layout: Layout) -> P:
        """Drop past results as features, and search the unset settings again for long-range
        forecasts.
        """
        results = np.equal(layout.inputs, NO_INPUT)
        if not results.any():
            return parameters
        window, kind = replace(window, x=np.where(results, np.nan, window.x)), self
        if self.is_tunable and len(window) >= MIN_SEARCH_SAMPLES:
            long_range_layout = replace(layout, gap=FROZEN_GAP_FRACTION * float(np.ptp(window.t)))
            kind = self.with_search_result(
                self.search(
                    window[select_evenly_spaced(len(window), FROZEN_SEARCH_SAMPLES)],
                    long_range_layout,
                )
            )
        return kind.prepare(window, layout)

    def search(self, window: Samples, layout: Layout) -> SearchResult:
        """Grid-search (σ², γ) by the RMSE of an unweighted LS-SVR. Needs two or more samples."""
        scaled = replace(window, x=Scaling.from_features(window.x, layout).apply(window.x))
        kernel = partial(self._create_search_kernel, scaled.x)
        return search_lssvr(scaled, layout, kernel, self.sigma2, self._fixed_gamma)

    def with_search_result(self, search: SearchResult) -> Self:
        """Return a copy with the unset settings filled from the best point of `search`."""
        sigma2, penalty = search.best
        return replace(self, sigma2=sigma2, penalty=penalty)

    def get_search_ranges(self, window: Samples, layout: Layout) -> dict[str, tuple[float, float]]:
        """Return the search range of each tunable setting, whether or not it is set."""
        features = Scaling.from_features(window.x, layout).varying_count
        return {
            "sigma2": (WIDTH_RANGE[0] * features, WIDTH_RANGE[1] * features),
            "penalty": PENALTY_RANGE,
        }

    def create_base_kernel(self, sigma2: float) -> Kernel:
        return make_kernel(self.kernel, sigma2, self.degree)

    @property
    def _result_lag_count(self) -> int:
        return self.lags if self.result_lags is None else self.result_lags

    @property
    def _fixed_gamma(self) -> float | None:
        return self.penalty

    def _create_search_kernel(self, points: Floats, sigma2: float) -> Kernel:
        """Return the model's effective kernel for a window of standardised `points`."""
        return self.create_base_kernel(sigma2)

    def _get_initial_sigma2(self, scaling: Scaling) -> float:
        return self.sigma2 or DEFAULT_WIDTH * scaling.varying_count
