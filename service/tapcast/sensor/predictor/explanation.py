"""Explains a prediction by input contributions and influential samples."""

import numpy as np

from tapcast.schema.prediction import Influence
from tapcast.schema.times import format_time
from tapcast.sensor.predictor import auxiliary_targets
from tapcast.sensor.predictor.fit import Fit
from tapcast.sensor.predictor.training_set import TrainingSet, Window
from tapcast_solvers.ablations import Ablations
from tapcast_solvers.contract import Estimate
from tapcast_solvers.samples import Floats

_MAX_INFLUENTIAL_SAMPLES = 10


def compute_contributions(
    training: TrainingSet, fit: Fit, window: Window, x: Floats, t: float
) -> dict[str, float]:
    """Return each input's and auxiliary target's contribution, by setting its features to their
    means.
    """
    names = [*fit.plan.inputs, *fit.plan.informers]
    feature_input_index = np.array(training.build_layout(fit.plan).inputs)
    auxiliary_feature_count = len(fit.plan.informers) * auxiliary_targets.FEATURE_COUNT
    if auxiliary_feature_count:  # their features are the last
        feature_input_index[-auxiliary_feature_count:] = (
            len(fit.plan.inputs)
            + np.arange(auxiliary_feature_count) // auxiliary_targets.FEATURE_COUNT
        )
    present = np.isfinite(x)
    ablations = Ablations(
        x[None],
        np.where(present, _compute_column_means(window.samples.x), x),
        feature_input_index,
        len(names),
    )
    values = fit.get_model(window).predict_ablations(x, t, ablations)[0]
    differences = np.where(ablations.replacement_matrix @ present > 0, values[0] - values, 0.0)[1:]
    return dict.fromkeys(training.spec.inputs, 0.0) | dict(
        zip(names, differences.tolist(), strict=True)
    )


def _compute_column_means(x: Floats) -> Floats:
    means: Floats = x.mean(axis=0)
    incomplete_columns = x[:, np.isnan(means)]
    means[np.isnan(means)] = np.nansum(incomplete_columns, axis=0) / np.maximum(
        np.isfinite(incomplete_columns).sum(axis=0), 1
    )
    return means


def find_influential_samples(window: Window, estimate: Estimate) -> list[Influence]:
    """Return the training samples with the largest absolute weight in `estimate`."""
    influences, samples = [], window.samples
    for rank in np.argsort(-np.abs(estimate.influence), kind="stable")[:_MAX_INFLUENTIAL_SAMPLES]:
        row = int(np.flatnonzero(samples.keys == estimate.keys[rank])[0])
        time, weight = format_time(window.times[row]), float(estimate.influence[rank])
        influences.append(Influence(window.ids[row] or None, time, float(samples.y[row]), weight))
    return influences
