import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from support import assert_close

from loclm_xp import scale_df


@pytest.fixture
def table():
    days = pd.date_range("2020", periods=4)
    columns = {"a": [1, 2, 3, 6], "g": list("pqpq"), "b": [2, np.nan, 4, 6], "day": days, "t": True}
    return pd.DataFrame(columns, index=[9, 7, 5, 3])


def test_only_numeric_columns_are_scaled(table):
    before, scaled = table.copy(), scale_df(table)
    assert_close(scaled["b"], [-1, np.nan, 0, 1])
    assert scaled.attrs == {
        "scaled:center": {"a": 3, "b": 4},
        "scaled:scale": pytest.approx({"a": table["a"].std(), "b": 2}),
    }
    pd.testing.assert_frame_equal(scaled[["g", "day", "t"]], table[["g", "day", "t"]])
    pd.testing.assert_frame_equal(table, before)
    assert not table.attrs


@pytest.mark.parametrize(
    "convert", [pl.from_pandas, lambda t: pa.Table.from_pandas(t, preserve_index=False)]
)
def test_other_tables_keep_their_kind_and_their_nulls(table, convert):
    scaled, center, scale = scale_df(convert(table), return_params=True)
    assert type(scaled) is type(convert(table))
    assert pa.table(scaled)["b"].to_pylist() == [-1, None, 0, 1]
    assert (center["b"], scale["b"]) == (4, 2)


def test_centres_and_scales_may_be_given(table):
    assert_close(scale_df(table, [1, 2], {"b": 2, "a": 5})[["a", "b"]].iloc[-1], [1, 2])
    assert_close(scale_df(table, center=False)["b"], table["b"] / np.sqrt(56 / 2))
    assert_close(scale_df(table, scale=False)["a"], [-2, -1, 0, 3])


def test_wrong_names_or_counts_are_listed(table):
    with pytest.raises(
        ValueError, match="center names 'a', 'z', but the numeric columns are 'a', 'b'"
    ):
        scale_df(table, {"a": 0, "z": 0})
    with pytest.raises(ValueError, match="scale has 3 values"):
        scale_df(table, scale=[1, 2, 3])


def test_nothing_to_scale(table):
    pd.testing.assert_frame_equal(scale_df(table[["g", "day"]]), table[["g", "day"]])
    assert_close(scale_df(pd.DataFrame({"c": [0.1] * 3}))["c"], [0, 0, 0], 0)


def test_columns_need_no_names():
    assert_close(
        scale_df(pd.DataFrame([[1, 10], [2, 20], [3, 30]])).to_numpy(), [[-1, -1], [0, 0], [1, 1]]
    )
