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
def test_residuals_on_request():
    fit = loclm(dataset("airquality"), "Ozone")
    _, right = fit.plot(on="residuals").axes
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


@allow_warnings
def test_three_regressors_get_a_panel_each_with_the_others_at_typical_values():
    data = dataset("iris").iloc[10:, 1:]
    fit = loclm(data, "Sepal.Width")
    axes = fit.plot(color="red", lw=3).axes
    assert [ax.get_xlabel() for ax in axes] == ["Petal.Length", "Petal.Width", "Species"]
    typical = {"Petal.Width": data["Petal.Width"].median(), "Species": "versicolor"}
    grid, curve = axes[0].lines[0].get_data()
    assert_close(fit.predict({"Petal.Length": grid} | typical), curve)
    assert (axes[0].lines[0].get_color(), axes[0].lines[0].get_linewidth()) == ("red", 3)
    levels = {"Petal.Length": data["Petal.Length"].median(), "Species": data["Species"].unique()}
    assert_close(fit.predict(typical | levels), fit.plot(on="Species").axes[0].lines[0].get_ydata())
    with pytest.raises(ValueError, match="on must be 'residuals' or some of 'Petal"):
        fit.plot(on=["Sepal.Width"])


def test_quantiles_get_a_curve_each_and_weights_are_sizes():
    data = dataset("mcycle")
    fit = loclm(data, "accel", 0.3, weights="w", quantile=[0.1, 0.9])
    (ax,) = fit.plot().axes
    assert [text.get_text() for text in ax.get_legend().texts] == ["0.1", "0.9"]
    assert_close(fit.predict(ax.lines[1].get_xdata())[:, 1], ax.lines[1].get_ydata(), 0.01)
    assert_close(ax.collections[0].get_sizes(), 14 * data["w"] / data["w"].mean())


def test_many_groups_get_a_thin_curve_each():
    (ax,) = loclm(dataset("chicks").iloc[:150, :3], "weight", by="Chick").plot().axes
    assert (len(ax.lines), ax.get_legend()) == (13, None)


def test_a_map_is_unbroken_at_the_date_line():
    data = dataset("georgia")[["lon", "lat", "PctFB", "PctBach"]]
    data["lon"] = (data["lon"] + 83) % 360 - 180
    for columns in (data, data.drop(columns="PctFB")):
        ax, _ = loclm(columns, "PctBach", lonlat=("lon", "lat")).plot(cmap="magma").axes
        assert np.ptp(ax.get_xlim()) < 6
        assert ax.get_aspect() == pytest.approx(1 / np.cos(np.radians(32.8)), 0.01)


def test_a_cycle_of_dates_is_drawn_over_one_period():
    times = pd.Series(pd.date_range("2020-01-01 03:00", periods=200, freq="h"))
    fit = loclm({"t": times}, (times.dt.hour == 6) * 1.0, 0.2, periodic={"t": pd.Timedelta("1D")})
    (ax,) = fit.plot().axes
    hours, curve = ax.lines[0].get_data()
    assert (ax.get_xlabel(), round(hours[curve.argmax()])) == ("t (hours into the cycle)", 6)


def test_plotnine_draws_our_curve_and_band_for_each_group():
    from plotnine import aes, geom_smooth, ggplot

    from loclm_xp.plotnine import smooth

    data = dataset("iris").assign(w=1 + np.arange(150) % 3)
    plot = ggplot(data, aes("Petal.Length", "Sepal.Length", color="Species", weight="w"))
    rows = data[data["Species"] == "virginica"]
    for options, span in (
        ({}, "auto"),
        ({"span": 0.75}, 0.75),
        ({"method_args": {"span": 0.5}}, 0.5),
    ):
        whole = plot + geom_smooth(method=smooth, level=0.8, **options)
        whole.draw()
        drawn = whole.layers[0].data.query("group == 3")
        band = loclm(rows["Petal.Length"], rows["Sepal.Length"], span, weights=rows["w"]).interval(
            drawn["x"].to_numpy(), 0.8
        )
        assert_close(drawn[["y", "se", "ymin", "ymax"]].to_numpy().T, band)
    (plot + geom_smooth(method=smooth, method_args={"quantile": 0.9}, span=1)).draw()


@pytest.mark.parametrize("orient", ["x", "y"])
def test_seaborn_draws_our_curve_and_band_for_each_group(orient):
    import seaborn.objects as so

    from loclm_xp.seaborn import Loess

    data, figure = dataset("iris").iloc[49:], pyplot.figure()  # one group has a single row
    names = ["Petal.Length", "Sepal.Length"][:: 1 if orient == "x" else -1]
    plot = so.Plot(data, *names, color="Species").on(figure)
    plot.add(so.Line(), Loess(), orient=orient).add(so.Band(), Loess(), orient=orient).plot()
    (ax,), rows = figure.axes, data[data["Species"] == "virginica"]
    grid, curve = ax.lines[-1].get_data()[:: 1 if orient == "x" else -1]
    band = loclm(rows["Petal.Length"], rows["Sepal.Length"], "auto").interval(grid)
    assert_close(curve, band.fit)
    assert_close(ax.patches[-1].get_xy()[:, int(orient == "x")].max(), band.upper.max())


def test_dots_take_matplotlibs_keywords():
    fit = loclm(dataset("georgia")[["lon", "lat", "PctFB", "PctBach"]], "PctBach", lonlat=(0, 1))
    for on in (None, "residuals"):
        dots = fit.plot(on=on, lw=2, s=5).axes[0].collections[0]
        assert (dots.get_linewidth()[0], dots.get_sizes()[0]) == (2, 5)
