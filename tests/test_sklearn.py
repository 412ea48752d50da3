import inspect
import pickle

import numpy as np
import torch
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks
from support import allow_warnings, assert_close, dataset, sample

from loclm_xp import loclm
from loclm_xp.sklearn import LocalLinearRegressor

pytestmark = allow_warnings


@parametrize_with_checks([LocalLinearRegressor(), LocalLinearRegressor(tau=3.0)])
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


def test_it_has_every_option_of_loclm():
    options = {name: p.default for name, p in inspect.signature(loclm).parameters.items()}
    assert LocalLinearRegressor().get_params() == {
        name: default for name, default in options.items() if name not in ("x", "y", "weights")
    }


def test_tables_with_factors_weights_and_many_outputs():
    data, weights = dataset("iris"), 1 + np.arange(150) % 2
    x, y = data.iloc[:, 2:], data.iloc[:, :2]
    model = pickle.loads(
        pickle.dumps(LocalLinearRegressor(0.5, backend="torch").fit(x, y, weights))
    )
    assert list(model.feature_names_in_) == list(x.columns)
    assert isinstance(model.predict(x), np.ndarray)
    assert_close(model.predict(x), loclm(x, y, 0.5, weights=weights).fitted())


def test_grid_search_over_a_pipeline():
    x, y = sample(200, 2)
    pipeline = make_pipeline(StandardScaler(), LocalLinearRegressor())
    search = GridSearchCV(pipeline, {"locallinearregressor__span": [0.15, 5]}, cv=KFold(3)).fit(
        x, y
    )
    assert search.best_params_ == {"locallinearregressor__span": 0.15}
    assert search.best_score_ > 0.6


def test_a_list_of_rows_keeps_its_numbers():
    data = dataset("iris")
    model = LocalLinearRegressor(factors=[1]).fit(
        data.iloc[:, 3:].to_numpy().tolist(), data.iloc[:, 0]
    )
    assert model.model_.columns == ["x0", "x1[versicolor]", "x1[virginica]"]


def test_groups():
    data = dataset("iris")
    x, y = data.iloc[:, 2:], data.iloc[:, 0]
    expected = loclm(x, y, by="Species").fitted()
    assert_close(LocalLinearRegressor(by="Species").fit(x, y).predict(x), expected)
    assert_close(LocalLinearRegressor(by=2).fit(x.to_numpy(), y).predict(x.to_numpy()), expected)


def test_score_takes_a_y_that_numpy_cannot_read():
    x, y = sample(50, 2)
    model, tracked = LocalLinearRegressor().fit(x, y), torch.tensor(y, requires_grad=True)
    assert model.score(x, tracked, tracked**2) == model.score(x, y, y**2)
