import io

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from support import allow_warnings, assert_close, dataset

from loclm_xp import loclm, tune


@pytest.fixture(autouse=True)
def render_and_close():
    yield
    for number in pyplot.get_fignums():
        pyplot.figure(number).savefig(io.BytesIO())
    pyplot.close("all")


def test_one_regressor_gives_data_curve_and_band():
    fit = loclm(dataset("cars"), "dist", backend="torch")
    (ax,) = fit.plot().axes
    grid, curve = ax.lines[0].get_data()
    assert_close(fit.predict(grid), curve)
    assert (ax.get_xlabel(), ax.get_ylabel(), len(ax.collections)) == ("speed", "dist", 2)
    assert len(fit.plot(level=None).axes[0].collections) == 1


def test_a_factor_gives_a_curve_for_each_level_and_labels_stay_text():
    data = dataset("iris")[["Species", "Petal.Length", "Sepal.Length"]]
    data = data.replace({"setosa": r"$\bad{$", "virginica": "_hidden"})
    (ax,) = loclm(data, "Sepal.Length").plot().axes
    assert len(ax.lines) == 3
    assert [text.get_text() for text in ax.get_legend().texts] == [
        r"\$\bad{\$",
        "_hidden",
        "versicolor",
    ]


@allow_warnings
def test_each_group_has_a_curve_over_its_own_rows():
    data = dataset("iris")
    y = data[["Sepal.Length", "Sepal.Width"]].mask(data["Petal.Length"] > 6, axis=0)
    y["Sepal.Length"] = data["Sepal.Length"]
    fit = loclm(data[["Species", "Petal.Length"]], y, by="Species")
    grid, curve = fit.plot(response=1).axes[0].lines[2].get_data()
    assert (grid[0], grid[-1]) == (4.5, 6)
    assert_close(fit.predict({"Species": "virginica", "Petal.Length": grid})[:, 1], curve)


def test_two_regressors_give_a_contour():
    ax, colorbar = loclm(dataset("topo"), "z").plot().axes
    assert (ax.get_xlabel(), ax.get_ylabel(), colorbar.get_ylabel()) == ("x", "y", "z")


@allow_warnings
def test_more_give_actual_against_fitted_and_residuals():
    fit = loclm(dataset("airquality"), "Ozone")
    _, right = fit.plot().axes
    residuals = fit.residuals()
    assert_close(
        np.sort(right.collections[0].get_offsets()[:, 1]), np.sort(residuals[~np.isnan(residuals)])
    )


@pytest.mark.parametrize("kind", ["date", "duration", "time"])
def test_dates_and_a_chosen_response(kind):
    days = pd.Series(pd.date_range("2020", periods=30, freq="10min"))
    x = {"date": days, "duration": days - days[0], "time": days.dt.time}[kind]
    fit = loclm({"t": x}, {"a": np.zeros(30), "b": np.arange(30)})
    assert_close(fit.plot(response="b").axes[0].lines[0].get_ydata()[[0, -1]], [0, 29], 1e-6)


def test_the_tuning_curve():
    tuning = tune(dataset("cars"), "dist", [0.8, 0.4, np.inf])
    curve = tuning.plot().axes[0].lines[0]
    assert dict(zip(*curve.get_data(), strict=True)) == {s: tuning.scores[s] for s in (0.4, 0.8)}
