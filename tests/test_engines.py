"""The engines at their seam, against sorting and summing."""

import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import array_api_strict
import numpy as np
import pytest
from reference import Reference
from support import assert_close, column

from loclm_xp._backend import argsort, choose_backend, counting, host_view, primitives, to_numpy
from loclm_xp._geometry.kernels import KERNELS
from loclm_xp._moments.engines import Job, choose_engine
from loclm_xp._moments.engines.base import Features, Weighting


def engine_at(place):
    backend = choose_backend(place.backend, place.options["device"])

    def move(array, dtype="float64"):
        moved = backend.move(array, getattr(backend.xp, dtype))
        return host_view(moved) if place.engine == "numba" else moved

    return choose_engine(place.engine, Job(move(np.zeros(1)), 0, on_line=False)), move


def cells(shape, queries, rows, columns=3):
    random = np.random.default_rng(0)
    q, x = (column(random, shape, columns * 2 * n).reshape(columns, 2, n) for n in (queries, rows))
    return q, x, np.linalg.norm(q[..., None] - x[:, :, None], axis=0)


@pytest.mark.parametrize("shape", ["normal", "coarse", "heavy"])
@pytest.mark.parametrize("rows", [1, 2, 37, 256, 1100])
def test_kth_distances(place, shape, rows):
    (engine, move), (q, x, distances) = engine_at(place), cells(shape, 5, rows)
    for ranks in ({0, rows - 1}, {rows * 3 // 4, min(rows * 3 // 4 + 1, rows - 1)}, {0, rows // 9}):
        found = to_numpy(engine.kth_distances(move(q), move(x), np.c_[sorted(ranks)]))
        expected = np.moveaxis(np.sort(distances)[..., sorted(ranks)], -1, 0)
        np.testing.assert_allclose(found**2, expected**2, rtol=1e-11, atol=1e-11)


def test_numba_ranks_distances_that_float32_cannot_tell_apart():
    engine = choose_engine("numba", Job(np.zeros(1), 0, on_line=False))
    q, x, _ = cells("normal", 9, 3000)
    q, x = 1 + q * 1e-7, 1 + x * 1e-7
    expected = np.sort(np.linalg.norm(q[..., None] - x[:, :, None], axis=0))[..., 700]
    np.testing.assert_allclose(
        engine.kth_distances(q, x, np.array([[700]]))[0], expected, rtol=1e-14
    )


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize(
    ("dtype", "power", "tolerance"),
    [("float64", 1, 1e-11), ("float64", 2, 1e-11), ("float32", 1, 2e-3)],
)
def test_weighted_sums(place, kernel, dtype, power, tolerance):
    (engine, move), (q, x, distances) = engine_at(place), cells("normal", 11, 301)
    random, reference = np.random.default_rng(1), Reference([0, 1], [0, 1], kernel=kernel)
    terms, prior, (left, right) = (
        random.normal(size=(4, 2, 301)),
        random.random((2, 301)),
        np.triu_indices(4),
    )
    radius = np.stack([random.uniform(1, 3, (2, 11)), np.full((2, 11), np.inf)])
    nearest = distances.min(axis=-1) * (kernel == "gaussian")
    weighting = Weighting(KERNELS[kernel], move(radius, dtype), move(nearest, dtype), power)
    features = Features(move(terms, dtype), move(prior, dtype), left.copy(), right.copy())
    with np.errstate(all="ignore"):  # as the core calls it
        sums = engine.weighted_sums(move(q, dtype), move(x, dtype), weighting, features)
    weights = np.vectorize(reference.kernel_weights, signature="(n),()->(n)")(distances, radius)
    expected = np.einsum("scqn,fcn->fscq", weights**power, prior * terms[left] * terms[right])
    assert_close(sums.values, expected, tolerance)


@pytest.mark.parametrize("shape", ["normal", "coarse", "tied", "heavy", "sorted", "constant"])
@pytest.mark.parametrize("ranks", [[15_000, 15_001], [1, 100, 19_998]], ids=str)
def test_counting_finds_any_rank_without_a_full_sort(monkeypatch, shape, ranks):
    values = column(
        np.random.default_rng(0),
        {"sorted": "normal", "constant": "normal"}.get(shape, shape),
        12 * 20_000,
    ).reshape(3, 4, -1)
    values = {"sorted": np.sort(values), "constant": values * 0}.get(shape, values)
    sorted_sizes, sort = [], array_api_strict.sort
    monkeypatch.setattr(primitives, "on_gpu", lambda _: True)  # the way that CuPy takes
    monkeypatch.setattr(
        array_api_strict, "sort", lambda a, **k: sorted_sizes.append(a.shape[-1]) or sort(a, **k)
    )
    found = primitives.kth_smallest(
        array_api_strict.asarray(values, device=array_api_strict.Device("device1")), np.c_[ranks]
    )
    assert max(sorted_sizes) == counting.CAPACITY
    assert (to_numpy(found) == np.moveaxis(np.sort(values)[..., ranks], -1, 0)).all()


@pytest.mark.parametrize("shape", ["normal", "tied", "heavy"])
@pytest.mark.parametrize("offset", [0, 1e9])
def test_packed_argsort_sorts(shape, offset):
    values = column(np.random.default_rng(0), shape, 100_000) + offset
    order = argsort(values)
    assert (values[order] == np.sort(values)).all()
    assert (np.sort(order) == np.arange(100_000)).all()


def test_the_triton_kernels_really_run(place, monkeypatch):
    if place.engine != "triton":
        pytest.skip("another engine")
    from loclm_xp._moments.engines.triton import kernels

    launched = set()
    for name in ("survey_kernel", "least_kernel", "sums_kernel"):
        hooks = [lambda *_, name=name, **__: launched.add(name)]
        monkeypatch.setattr(getattr(kernels, name), "pre_run_hooks", hooks)
    x = np.random.default_rng(0).normal(size=(300, 2))
    fit = place.fit(x, x[:, 0] ** 2, 0.2, kernel="gaussian")
    assert_close(
        fit.predict(x[:5]), Reference(x, x[:, 0] ** 2, span=0.2, kernel="gaussian").predict(x[:5])
    )
    assert len(launched) == 3


@pytest.mark.skipif(sys.platform != "linux" and find_spec("triton") is None, reason="needs Linux")
@pytest.mark.parametrize("capability", [80, 86, 90])
def test_the_triton_kernels_compile(capability):
    script = Path(__file__).with_name("compile_kernels.py")
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    done = subprocess.run(
        [sys.executable, script, str(capability)], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-3000:]
    assert set(done.stdout.split()) == {"survey_kernel", "least_kernel", "sums_kernel"}
