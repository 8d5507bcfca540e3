"""Every model kind as a scikit-learn regressor. Needs the extra: `tapcast[sklearn]`.

Rows are independent, and their columns are the only features. Columns are standardised for you and
may hold NaN. A parameter that is left at None is tuned by `fit`, on leave-one-out errors.
"""

from dataclasses import dataclass
from typing import Any, ClassVar, Self, dataclass_transform

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from tapcast_solvers.contract import Kind, SolverStats
from tapcast_solvers.linalg.threads import limit_blas_threads
from tapcast_solvers.models.auto import Auto
from tapcast_solvers.models.incremental_svr import IncrementalSvr
from tapcast_solvers.models.kpca import Kpca
from tapcast_solvers.models.lssvr import Global, Local
from tapcast_solvers.models.sparse_robust import SparseRobust
from tapcast_solvers.samples import Floats, Layout, Samples

_VALIDATION_OPTIONS = {"dtype": np.float64, "ensure_all_finite": "allow-nan"}


@dataclass_transform(kw_only_default=True, eq_default=False)
class KindRegressor(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """Base class of the estimators. A subclass's fields are its parameters and model settings.

    After `fit`, `parameters_` holds the scaling and whatever was tuned.
    """

    kind: ClassVar[type[Kind[Any]]]

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        # scikit-learn reads parameters from the signature of `__init__`, which this writes.
        dataclass(cls, repr=False, eq=False, kw_only=True)

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Tune the unset parameters and fit to all rows. Raise ValueError for an invalid
        parameter.
        """
        kind = self.kind(**self.get_params())
        x, targets = validate_data(self, X, y, y_numeric=True, **_VALIDATION_OPTIONS)
        window = Samples.from_arrays(x.copy(), targets.astype(np.float64))
        with limit_blas_threads():
            self.parameters_ = kind.tune(window, Layout.from_inputs(x.shape[1]), None)
            self.model_ = kind.create_model(self.parameters_, SolverStats())
            self.model_.sync_window(window)
        return self

    def predict(self, X: ArrayLike, return_std: bool = False) -> Floats | tuple[Floats, Floats]:
        """Predict for `X`. With `return_std`, also return the predictive standard deviations."""
        check_is_fitted(self)
        rows = validate_data(self, X, reset=False, **_VALIDATION_OPTIONS)
        estimates = (self.model_.predict(row, 0.0) for row in rows)
        with limit_blas_threads():
            values, variances = np.array(
                [(estimate.value, estimate.variance) for estimate in estimates]
            ).T
        return (values, np.sqrt(variances)) if return_std else values

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


class AutoRegressor(KindRegressor):
    """A locally weighted LS-SVR that learns which columns matter. It has no parameters.

    Its kernel has a linear and a non-linear part, each with a weight for every column.

    Examples
    --------
    >>> import numpy as np
    >>> X = np.linspace(0, 6, 40)[:, None]
    >>> y = np.sin(X[:, 0])
    >>> model = AutoRegressor().fit(X, y)
    >>> model.predict([[2.5]]).round(1)
    array([0.6])
    """

    kind = Auto


class KernelRegressor(KindRegressor):
    """The parameters that the published kinds share."""

    penalty: float | None = None
    sigma2: float | None = None
    kernel: str = Global.kernel
    degree: int = Global.degree


class GlobalRegressor(KernelRegressor):
    """Least-squares support vector regression (LS-SVR): kernel ridge with a free intercept.

    Parameters
    ----------
    penalty : float, optional
        γ. More follows the targets more closely, and their noise too.
    sigma2 : float, optional
        σ², the kernel's width on standardised columns. More is smoother.
    kernel : {"rbf", "linear", "polynomial"}, default="rbf"
        exp(-‖x - x'‖² / σ²), x·x' / σ², or (1 + x·x' / σ²) ^ degree.
    degree : int, default=2
        Of the polynomial kernel, from 1 to 5.
    solver : {"cached-minres", "minres", "cg", "null-space", "cholesky"}, default="cached-minres"
        How the system is solved. All give the same answer.

    Examples
    --------
    >>> import numpy as np
    >>> X = np.linspace(0, 6, 40)[:, None]
    >>> y = np.sin(X[:, 0])
    >>> model = GlobalRegressor().fit(X, y)
    >>> model.predict([[2.5]]).round(1)
    array([0.6])
    """

    kind = Global

    solver: str = Global.solver


class LocalRegressor(KernelRegressor):
    """An LS-SVR that is solved again for each query, trusting the rows most like it.

    A row's weight is its RBF similarity to the query, so less `sigma2` is also more local.

    Parameters
    ----------
    penalty : float, optional
        γ. More follows the targets more closely, and their noise too.
    sigma2 : float, optional
        σ², the kernel's width on standardised columns. More is smoother.
    kernel : {"rbf", "linear", "polynomial"}, default="rbf"
        exp(-‖x - x'‖² / σ²), x·x' / σ², or (1 + x·x' / σ²) ^ degree.
    degree : int, default=2
        Of the polynomial kernel, from 1 to 5.
    solver : {"cached-minres", "minres", "cg", "null-space", "cholesky"}, default="cached-minres"
        How the system is solved. All give the same answer.

    Examples
    --------
    >>> import numpy as np
    >>> X = np.linspace(0, 6, 40)[:, None]
    >>> y = np.sin(X[:, 0])
    >>> model = LocalRegressor(penalty=1000, sigma2=1).fit(X, y)
    >>> model.predict([[2.5]]).round(1)
    array([0.6])
    """

    kind = Local

    solver: str = Local.solver


class SparseRobustRegressor(KernelRegressor):
    """An LS-SVR on a few basis rows, which gives wrong targets no weight.

    Parameters
    ----------
    penalty : float, optional
        γ. More follows the targets more closely, and their noise too.
    sigma2 : float, optional
        σ², the kernel's width on standardised columns. More is smoother.
    kernel : {"rbf", "linear", "polynomial"}, default="rbf"
        exp(-‖x - x'‖² / σ²), x·x' / σ², or (1 + x·x' / σ²) ^ degree.
    degree : int, default=2
        Of the polynomial kernel, from 1 to 5.
    epsilon : float, optional
        How far from the span of the basis a row must be to join it. More keeps fewer rows.
        By default it is set to keep at most 80.
    max_basis : int, default=200
        `epsilon` is raised until the basis is no larger.
    robust : bool, default=True
        False leaves every row at full weight.
    k0, k1 : float, default=1.5, 3
        A row's weight falls from 1 to 0 as its residual grows from k0 to k1 robust deviations.

    Examples
    --------
    >>> import numpy as np
    >>> X = np.linspace(0, 6, 40)[:, None]
    >>> y = np.sin(X[:, 0])
    >>> y[16] = 50  # a wrong target
    >>> SparseRobustRegressor().fit(X, y).predict([[2.5]]).round(1)
    array([0.6])
    """

    kind = SparseRobust

    epsilon: float | None = None
    max_basis: int = SparseRobust.max_basis
    robust: bool = SparseRobust.robust
    k0: float = SparseRobust.k0
    k1: float = SparseRobust.k1


class KpcaRegressor(KernelRegressor):
    """An LS-SVR on the leading kernel principal components. Leaving out the rest filters noise.

    Parameters
    ----------
    penalty : float, optional
        γ. More follows the targets more closely, and their noise too.
    sigma2 : float, optional
        σ², the kernel's width on standardised columns. More is smoother.
    kernel : {"rbf", "linear", "polynomial", "sigmoid"}, default="rbf"
        exp(-‖x - x'‖² / σ²), x·x' / σ², (1 + x·x' / σ²) ^ degree, or tanh(1 + x·x' / σ²).
    degree : int, default=2
        Of the polynomial kernel, from 1 to 5.
    components : int, optional
        How many components to keep. Fewer filter more. Not together with `share`.
    share : float, optional
        Keep the fewest components that hold this share of the variance; 0.999 by default.
    max_landmarks : int, default=300
        How many rows the components are found from. More is slower and more exact.

    Examples
    --------
    >>> import numpy as np
    >>> X = np.linspace(0, 6, 40)[:, None]
    >>> y = np.sin(X[:, 0])
    >>> model = KpcaRegressor(components=5).fit(X, y)
    >>> model.predict([[2.5]]).round(1)
    array([0.6])
    """

    kind = Kpca

    components: int | None = None
    share: float | None = None
    max_landmarks: int = Kpca.max_landmarks


class IncrementalSvrRegressor(KernelRegressor):
    """ε-insensitive support vector regression, solved exactly by an active-set method.

    Parameters
    ----------
    penalty : float, optional
        C, in the target's units: the most that one row can pull. More follows the targets closely.
    sigma2 : float, optional
        σ², the kernel's width on standardised columns. More is smoother.
    kernel : {"rbf", "linear", "polynomial"}, default="rbf"
        exp(-‖x - x'‖² / σ²), x·x' / σ², or (1 + x·x' / σ²) ^ degree.
    degree : int, default=2
        Of the polynomial kernel, from 1 to 5.
    epsilon : float, optional
        ε, in the target's units. Smaller errors cost nothing, so more leaves fewer support vectors.

    Examples
    --------
    >>> import numpy as np
    >>> X = np.linspace(0, 6, 40)[:, None]
    >>> y = np.sin(X[:, 0])
    >>> model = IncrementalSvrRegressor(epsilon=0.01).fit(X, y)
    >>> model.predict([[2.5]]).round(1)
    array([0.6])
    """

    kind = IncrementalSvr

    epsilon: float | None = None
