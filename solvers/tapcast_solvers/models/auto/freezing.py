"""Adapts `auto`'s parameters for a frozen model, which receives no more results.

The drift terms decay to zero at its queries. Over months, the long means, the time of day and the
Box-Cox power track seasonal effects, which mislead a model that no new result corrects.
"""

from dataclasses import replace

import numpy as np

from tapcast_solvers.contract import SolverStats
from tapcast_solvers.models.auto.features import mask_seasonal_features
from tapcast_solvers.models.auto.model import AutoModel
from tapcast_solvers.models.auto.parameters import AutoParameters
from tapcast_solvers.samples import NO_INPUT, Bools, Layout, Samples

MAX_SEASONAL_ERROR_RATIO = 0.6  # long means are kept only if they reduce the error below this ratio


def freeze_parameters(
    parameters: AutoParameters, window: Samples, layout: Layout
) -> AutoParameters:
    if parameters.frozen or not parameters.kernel.drifts:
        return parameters
    with_seasonal = _drop_features(
        replace(parameters, frozen=True), np.equal(layout.inputs, NO_INPUT)
    )
    without_seasonal = _drop_features(with_seasonal, mask_seasonal_features(layout))
    if _compute_long_range_error(
        with_seasonal, window
    ) < MAX_SEASONAL_ERROR_RATIO * _compute_long_range_error(without_seasonal, window):
        return with_seasonal
    return replace(without_seasonal, warp=without_seasonal.warp.with_power(1.0))


def _drop_features(parameters: AutoParameters, dropped: Bools) -> AutoParameters:
    """Zero the weights of the `dropped` features, and add their variance to the noise."""
    kernel = parameters.kernel
    linear, radial = (kernel.weights * ~dropped).tolist()
    return replace(
        parameters,
        kernel=replace(kernel, linear=tuple(linear), radial=tuple(radial)),
        noise=parameters.noise + float(kernel.weights[:, dropped].sum()),
    )


def _compute_long_range_error(parameters: AutoParameters, window: Samples) -> float:
    """Return the summed absolute error on the window's newer half, predicted from its older
    half.
    """
    model, half = AutoModel(parameters, SolverStats()), len(window) // 2
    model.fit(window)
    errors, _ = model.compute_forward_errors(np.minimum(np.arange(len(window)), half))
    return float(np.abs(errors[half:]).sum())
