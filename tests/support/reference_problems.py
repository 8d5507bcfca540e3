"""Simulated problems with known answers, from the papers behind the published kinds."""

from typing import Any

import numpy as np
from sklearn.decomposition import KernelPCA

from tapcast_solvers.contract import Kind, SolverStats
from tapcast_solvers.linalg.components import KernelComponents
from tapcast_solvers.linalg.kernels import make_kernel
from tapcast_solvers.metrics import compute_rmse
from tapcast_solvers.samples import Floats, Layout, Samples

DELAY, SPACING, EMBEDDING = 30, 6, 6


def simulate_sinc_with_outliers(seed: int, count: int = 300) -> tuple[Samples, Samples]:
    """Samples of sin(x)/x, of which a tenth are off by 0.5 to 2 either way; and the true curve."""
    rng = np.random.default_rng(seed)
    x, grid = rng.uniform(-10, 10, count), np.linspace(-9.5, 9.5, 100)
    y = np.sinc(x / np.pi) + rng.normal(0, 0.05, count)
    wrong = rng.choice(count, count // 10, replace=False)
    y[wrong] += rng.choice([-1, 1], len(wrong)) * rng.uniform(0.5, 2, len(wrong))
    return Samples.from_arrays(x[:, None], y), Samples.from_arrays(
        grid[:, None], np.sinc(grid / np.pi)
    )


def simulate_mackey_glass(noise: float, count: int = 500, seed: int = 0) -> tuple[Samples, Samples]:
    """`count` samples to learn from, and as many later ones whose targets have no noise.

    dx/dt = 0.2 x(t - 30) / (1 + x(t - 30)¹⁰) - 0.1 x(t). The features are x(t), x(t - 6) and so on
    to x(t - 30), and the target is x(t + 6). `noise` is a fraction of the series' deviation.
    """
    substeps, transient = 10, 500
    x = [1.2] * (DELAY * substeps + 1)
    for _ in range((transient + 2 * count + SPACING * EMBEDDING) * substeps):
        delayed = x[-1 - DELAY * substeps]
        x.append(x[-1] + (0.2 * delayed / (1 + delayed**10) - 0.1 * x[-1]) / substeps)
    clean = np.array(x[::substeps])
    observed = clean + noise * clean.std() * np.random.default_rng(seed).normal(size=len(clean))
    times = np.arange(len(clean))[-2 * count :]
    features = observed[times[:, None] - SPACING * np.arange(1, EMBEDDING + 1)]
    return Samples.from_arrays(features, observed[times])[:count], Samples.from_arrays(
        features, clean[times]
    )[count:]


def compute_tuned_rmse(
    kind: Kind[Any], training: Samples, truth: Samples, gap: float | None = None
) -> float:
    """Tune and fit on `training`; return the RMSE on `truth`. A `gap` implies time order."""
    layout = Layout.from_inputs(training.x.shape[1], ordered=gap is not None, gap=gap or 0)
    model = kind.create_model(kind.tune(training, layout, None), SolverStats())
    model.fit(training)
    return compute_rmse(truth.y, np.array([model.predict(x, 0).value for x in truth.x]))


def compute_kernel_pca_difference(kernel: str, training: Floats, queries: Floats) -> float:
    """The largest difference from scikit-learn's scores on eight components, up to sign."""
    scores = KernelComponents(make_kernel(kernel, 8.0, 3), training, count=8).compute_scores(
        queries
    )
    peer = KernelPCA(8, kernel=kernel.removesuffix("nomial"), gamma=1 / 8, eigen_solver="dense")
    reference_scores = peer.fit(training).transform(queries)
    return float(
        np.abs(scores - reference_scores * np.sign((scores * reference_scores).sum(axis=0))).max()
    )
