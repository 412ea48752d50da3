"""An engine that cannot load or compile costs time, and never the result."""

import subprocess
import sys
import warnings
from dataclasses import replace

import numpy as np
import pytest
import torch
from support import assert_close, sample

from loclm_xp import LoclmWarning, loclm
from loclm_xp._moments import engines
from loclm_xp._moments.engines.numba import compiling, pairs, running


@pytest.fixture(autouse=True)
def _no_failure_outlives_its_test(monkeypatch):
    monkeypatch.setattr(engines, "FAILURES", noted := {})
    monkeypatch.setattr(engines.failures, "FAILURES", noted)
    monkeypatch.setattr(engines.failures, "_untold", {})


def failing_in(package):
    """Return a function that fails as a full disk does, inside some package."""
    scope = {"__name__": f"{package}.cache"}
    exec("def fail(*_): raise OSError(28, 'No space left on device')", scope)
    return scope["fail"]


def break_sums(monkeypatch, module, package, sums="weighted_sums"):
    monkeypatch.setattr(module, "ENGINE", replace(module.ENGINE, **{sums: failing_in(package)}))


@pytest.mark.parametrize(("module", "columns"), [(pairs, 3), (running, 1)])
def test_auto_carries_on_from_the_middle_of_a_run_and_says_so_once(monkeypatch, module, columns):
    x, y = sample(1500, columns)
    break_sums(monkeypatch, module, "numba")
    with pytest.warns(LoclmWarning, match="without the numba engine.*No space") as caught:
        fits = [loclm(x, y).fitted() for _ in range(2)]
    assert len(caught) == 1
    assert_close(np.array(fits), [loclm(x, y, engine="array").fitted()] * 2)


def test_a_failure_in_backward_is_survived_too(monkeypatch):
    x, y = sample(400, 2)
    ours, plain = (torch.tensor(y, requires_grad=True) for _ in range(2))
    total = loclm(x, ours).fitted().sum()
    break_sums(monkeypatch, pairs, "numba", "gradient_sums")
    with pytest.warns(LoclmWarning, match="without the numba engine"):
        total.backward()
    loclm(x, plain, engine="array").fitted().sum().backward()
    assert_close(ours.grad, plain.grad)


def test_a_named_engine_says_why_not(monkeypatch, place):
    if place.engine == "array":
        pytest.skip("it compiles nothing")
    module = pairs if place.engine == "numba" else pytest.importorskip(f"{engines.__name__}.triton")
    break_sums(monkeypatch, module, place.engine)
    with pytest.raises(ValueError, match=r"cannot run here.*No space.*Use engine='auto'"):
        place.fit(*sample(40, 2), span=np.inf).fitted()


def test_a_bug_of_ours_is_not_blamed_on_the_compiler(monkeypatch):
    break_sums(monkeypatch, pairs, "loclm_xp")
    with pytest.raises(OSError, match="No space"):
        loclm(*sample(400, 2)).fitted()


def test_with_nowhere_to_keep_a_cache_numba_still_compiles():
    compiling._warn_of_no_cache.cache_clear()
    scope = {}
    exec("def double(x): return 2 * x", scope)  # with no file, it has no place for a cache
    with warnings.catch_warnings(record=True, action="always") as caught:
        assert [compiling.compiled(scope["double"])(2) for _ in range(2)] == [4, 4]
    assert ["NUMBA_CACHE_DIR" in str(warning.message) for warning in caught] == [True]


def test_a_numba_that_cannot_be_imported_is_done_without(tmp_path):
    (tmp_path / "numba.py").write_text("raise ImportError('Numba needs another NumPy')")
    script = f"""
import sys; sys.path.insert(0, {str(tmp_path)!r})
import numpy, loclm_xp
loclm_xp._moments.engines._NUMBA_COMPILE = 0
x = numpy.random.default_rng(0).normal(size=(400, 2))
print(loclm_xp.loclm(x, x[:, 0]).summary().engine)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "array\n"
    assert done.stderr.count("Numba needs another NumPy") == 1
