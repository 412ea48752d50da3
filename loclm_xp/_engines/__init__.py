"""Engines do the per-pair work. The array engine is complete; the others are accelerators."""

import sys
from importlib import import_module
from importlib.util import find_spec
from typing import NamedTuple

from .._backend import Array, backend_of, is_numpy
from .base import Engine

NAMES = ("auto", "array", "numba", "triton")

# Loading Numba takes about as long as the array engine takes for this many multiply-adds.
_NUMBA_LOAD = 4e9
_work_without_numba = 0.0


class Job(NamedTuple):
    like: Array  # an array of the job's library and device
    work: float  # multiply-adds, if every candidate pair is visited
    on_line: bool  # running sums apply


def why_unusable(name: str, like: Array) -> str | None:
    """Return why an engine cannot take arrays such as `like`, or None if it can."""
    if name == "numba" and not is_numpy(like):
        backend = backend_of(like)
        return f"it needs NumPy arrays or CPU tensors, not {backend.name} on {backend.device_name}"
    if name == "numba" and find_spec("numba") is None:
        return "Numba is not installed (pip install numba)"
    if name == "triton":
        return "it is not written yet"
    return None


def check_engine(name: str, like: Array) -> None:
    reason = why_unusable(name, like)
    if reason:
        raise ValueError(f"engine={name!r} cannot run here: {reason}. Use engine='auto'.")


def choose_engine(name: str, job: Job) -> Engine:
    if name == "auto":
        name = _best_for(job)
    if name == "numba":
        name = "numba.running" if job.on_line else "numba.pairs"
    engine: Engine = import_module(f"{__name__}.{name}").ENGINE
    return engine


def _best_for(job: Job) -> str:
    global _work_without_numba
    if not is_numpy(job.like):
        return "array"
    # Numba is loaded once the work done without it would have paid for that.
    _work_without_numba += job.work
    repays = _work_without_numba > _NUMBA_LOAD or f"{__name__}.numba" in sys.modules
    return "numba" if repays and job.work > 1e6 and not why_unusable("numba", job.like) else "array"
