"""Kind `auto`: a locally weighted LS-SVR that sets its own parameters. See docs/auto.md.

For each query q it solves the system of `local`, on a warped target, with

    H = K + diag(noise / θ(q) + outlier variances)
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from tapcast_solvers.contract import Kind, Model, SolverStats
from tapcast_solvers.models.auto import features
from tapcast_solvers.models.auto.freezing import freeze_parameters
from tapcast_solvers.models.auto.model import AutoModel
from tapcast_solvers.models.auto.parameters import AutoParameters
from tapcast_solvers.models.auto.search import SearchSpace, optimize_parameters
from tapcast_solvers.past import Past
from tapcast_solvers.samples import Floats, Layout, Samples
from tapcast_solvers.splits import get_splitter


@dataclass(frozen=True)
class Auto(Kind[AutoParameters]):
    """The default kind. It has no settings."""

    name: ClassVar[str] = "auto"
    parameters_type: ClassVar[type] = AutoParameters
    version: ClassVar[int] = 2

    @property
    def is_tunable(self) -> bool:
        return True

    def build_layout(self, input_count: int, gap: float) -> Layout:
        return features.build_layout(input_count, gap)

    def compute_features(self, past: Past) -> Floats:
        return features.compute_features(past)

    def prepare(self, window: Samples, layout: Layout) -> AutoParameters:
        space = SearchSpace(window, layout)
        return space.to_parameters(space.origin)

    def tune(self, window: Samples, layout: Layout, start: AutoParameters | None) -> AutoParameters:
        return optimize_parameters(window, layout, start)

    def create_model(self, parameters: AutoParameters, stats: SolverStats) -> Model:
        return AutoModel(parameters, stats)

    def freeze(self, parameters: AutoParameters, window: Samples, layout: Layout) -> AutoParameters:
        return freeze_parameters(parameters, window, layout)

    def forecast(
        self, parameters: AutoParameters, window: Samples, layout: Layout, count: int
    ) -> tuple[Floats, Floats]:
        """Forecast in closed form, without the local weights and the fallback."""
        model = AutoModel(parameters, SolverStats())
        model.fit(window)
        system = model.system
        available_counts = get_splitter(layout).count_available(window)
        if available_counts is None:
            available_counts = np.full(len(window), len(window) - 1)
            errors, variances = system.compute_leave_one_out()
        else:
            errors, variances = model.compute_forward_errors(available_counts)
        mean_and_variance = parameters.warp.compute_moments(system.y - errors, variances)
        values, variances = np.where(available_counts > 0, mean_and_variance, np.nan)[
            :, len(window) - count :
        ]
        return values, variances
