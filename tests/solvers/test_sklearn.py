import doctest
import re
import subprocess
import sys

import numpy as np
import pytest
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from tapcast_solvers import sklearn as estimators
from tapcast_solvers.contract import ParameterError
from tapcast_solvers.kinds import KINDS
from tapcast_solvers.sklearn import GlobalRegressor, LocalRegressor

ESTIMATORS = {
    name: getattr(estimators, name.title().replace("-", "") + "Regressor") for name in KINDS
}
X = np.random.default_rng(0).normal(size=(90, 2))
Y = np.sin(2 * X[:, 0]) + X[:, 1]


@pytest.mark.slow
@pytest.mark.parametrize("name", ESTIMATORS)
def test_passes_scikit_learns_checks(name):
    assert check_estimator(ESTIMATORS[name](), on_skip=None)


@pytest.mark.parametrize("name", ESTIMATORS)
def test_works_in_a_pipeline(name):
    pipeline = make_pipeline(StandardScaler(), ESTIMATORS[name]()).fit(X[:70], Y[:70])
    assert pipeline.score(X[70:], Y[70:]) > 0.8
    assert (pipeline.predict(X[70:], return_std=True)[1] > 0).all()


@pytest.mark.parametrize("name", ESTIMATORS)
def test_offers_and_explains_every_setting_of_its_kind(name):
    estimator, settings = ESTIMATORS[name], vars(KINDS[name]())
    assert estimator().get_params() == {k: v for k, v in settings.items() if "lags" not in k}
    explained = ", ".join(re.findall(r"([\w, ]+) : ", estimator.__doc__))
    assert set(re.findall(r"\w+", explained)) == set(estimator().get_params())


def test_each_estimators_example_runs():
    failed, tried = doctest.testmod(estimators)
    assert (failed, tried) == (0, 5 * len(KINDS))


def test_grid_search_reaches_the_settings():
    search = GridSearchCV(LocalRegressor(penalty=100), {"sigma2": [1e-3, 2, 1e5]}).fit(X, Y)
    assert search.best_estimator_.parameters_.sigma2 == 2


def test_invalid_setting_is_rejected_at_fit():
    with pytest.raises(ParameterError, match="penalty"):
        GlobalRegressor(penalty=0).fit(X, Y)


@pytest.mark.slow
def test_the_kinds_do_not_need_scikit_learn():
    code = "import sys, tapcast_solvers.kinds; sys.exit('sklearn' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
