import os
import time

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from support import assert_close, dataset, sample

from loclm_xp import loclm
from loclm_xp.dask import predict


def test_dataframes_are_lazy_and_keep_their_index(passes):
    data = dataset("iris").set_axis(np.arange(150) * 3)
    fit, frame = loclm(data, "Sepal.Length"), dd.from_pandas(data, npartitions=4)
    lazy = predict(fit, frame)
    assert not passes
    expected = pd.Series(fit.fitted(), data.index, name="prediction")
    pd.testing.assert_series_equal(lazy.compute(), expected)
    many = loclm(data, ["Sepal.Length", "Sepal.Width"])
    assert_close(predict(many, frame)["Sepal.Width"].compute().to_numpy(), many.fitted()[:, 1])
    with pytest.raises(ValueError, match="lacks the column 'Species'"):
        predict(fit, frame.drop(columns="Species"))


@pytest.mark.parametrize(("columns", "responses"), [(1, 1), (3, 1), (3, 2)])
def test_arrays(columns, responses):
    x, y = sample(100, columns)
    fit = loclm(x, np.c_[y, -y] if responses > 1 else y, backend="torch")
    lazy = predict(fit, da.from_array(x.squeeze(), chunks=(30, 2)[: x.squeeze().ndim]))
    assert lazy.shape == fit.fitted().shape
    assert_close(fit.fitted(), lazy.compute())


def test_dates_that_dask_made_text_name_its_setting():
    table = pd.DataFrame({"day": pd.date_range("2020", periods=20).date})
    fit = loclm(table, np.sin(np.arange(20)))
    with pytest.raises(TypeError, match=r"dataframe\.convert-string"):
        predict(fit, dd.from_pandas(table, npartitions=2))
    with dask.config.set({"dataframe.convert-string": False}):
        assert_close(predict(fit, dd.from_pandas(table, npartitions=2)).compute(), fit.fitted())


def test_groups_and_trailing_axes():
    x, y = sample(90, 2)
    table = pd.DataFrame({"a": x[:, 0], "g": np.arange(90) // 30})
    fit = loclm(table, y[:, None, None] * np.arange(1, 7).reshape(2, 3), by="g")
    lazy = predict(fit, da.from_array(table.to_numpy(), chunks=(40, 2)))
    assert lazy.shape == (90, 2, 3)
    assert_close(lazy.compute(), fit.fitted())
    frame = predict(fit, dd.from_pandas(table, npartitions=4)).compute()
    assert_close(frame["y1_2"], fit.fitted()[:, 1, 2])


def test_a_cluster_gives_the_same_values_when_a_worker_is_killed(tmp_path):
    x, y = sample(300, 2)
    fit, queries, mark = loclm(x, y), sample(1200, 2, "uniform", seed=1)[0], tmp_path / "killed"

    def die_once_midway(block, block_id=None):
        time.sleep(0.05)
        if block_id and block_id[0] == 7 and not mark.exists():
            mark.touch()
            os._exit(1)
        return block

    def times_opened():
        from loclm_xp.dask import _opened

        return _opened.cache_info().misses

    data = da.from_array(queries, chunks=(100, 2)).map_blocks(die_once_midway, meta=queries[:0])
    options = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": tmp_path}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster) as client,
    ):
        assert_close(predict(fit, data).compute(), fit.predict(queries))
        client.wait_for_workers(2)
        assert max(client.run(times_opened).values()) == 1
        frame = dd.from_pandas(pd.DataFrame(queries), npartitions=6)
        assert_close(predict(fit, frame).compute().to_numpy(), fit.predict(queries))
    assert mark.exists()


@pytest.mark.parametrize("options", [{"family": "poisson"}, {"quantile": [0.1, 0.9]}], ids=str)
def test_families_and_quantiles(options):
    data = dataset("cars")
    fit = loclm(data, "dist", **options)
    found = predict(fit, dd.from_pandas(data, npartitions=2)).compute(scheduler="synchronous")
    assert_close(found.to_numpy(), fit.predict(data), 1e-3)
