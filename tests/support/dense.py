"""A reference LS-SVR using one dense solve, which shares no code with the product."""

import numpy as np
from scipy.spatial.distance import cdist


def compute_rbf_kernel(a, b, sigma2):
    return np.exp(-cdist(a, b, "sqeuclidean") / sigma2)


def fit_dense(matrix, noise, y):
    """Return the bias and coefficients. Rows are scaled by `noise` to keep LU accurate."""
    scale = np.ones(len(y)) / np.sqrt(noise)
    system = np.zeros((len(y) + 1, len(y) + 1))
    system[1:, 1:] = scale[:, None] * matrix * scale + np.eye(len(y))
    system[0, 1:] = system[1:, 0] = scale
    solution = np.linalg.solve(system, np.append(0, scale * (y - y.mean())))
    return solution[0] + y.mean(), scale * solution[1:]


def predict_dense(matrix, noise, y, column):
    bias, alpha = fit_dense(matrix, noise, y)
    return bias + column @ alpha
