"""Engines do the per-pair work. The array engine is complete; the others are accelerators."""

import os
import shutil
import sys
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from ..._backend import Array, backend_of, is_numpy, on_gpu
from .base import Engine
from .failures import FAILURES, note_failure, unusable, warn_of_failures

NAMES = ("auto", "array", "numba", "triton")

# The multiply-adds on which Numba saves the time that it takes to load, and to compile.
_NUMBA_LOAD, _NUMBA_COMPILE = 1.5e10, 2e11
_work_without_numba = 0.0


class Job(NamedTuple):
    like: Array  # an array of the job's library and device
    work: float  # multiply-adds, if every candidate pair is visited
    on_line: bool  # running sums apply


def why_unusable(name: str, like: Array) -> str | None:
    """Return why an engine cannot take arrays such as `like`, or None if it can."""
    if name in FAILURES:
        return FAILURES[name]
    if name == "numba" and not is_numpy(like):
        backend = backend_of(like)
        return f"it needs NumPy arrays or CPU tensors, not {backend.name} on {backend.device_name}"
    if name == "numba" and find_spec("numba") is None:
        return "Numba is not installed (pip install numba)"
    return _why_no_triton(like) if name == "triton" else None


def _why_no_triton(like: Array) -> str | None:
    backend = backend_of(like)
    interpreted = backend.name == "torch" and os.environ.get("TRITON_INTERPRET") == "1"
    if not backend.device_name.startswith("cuda") and not interpreted:
        return f"it needs CUDA tensors or CuPy arrays, not {backend.name} on {backend.device_name}"
    return _why_no_triton_on(None if interpreted else backend.device_name)


@cache
def _why_no_triton_on(device: str | None) -> str | None:
    if find_spec("torch") is None or find_spec("triton") is None:
        return "it needs PyTorch and Triton (pip install torch triton)"
    import torch

    try:
        import triton
    except Exception as error:
        return note_failure("triton", error)
    if tuple(map(int, triton.__version__.split(".")[:2])) < (3, 6):
        return f"it needs Triton 3.6 or newer, not {triton.__version__}"
    if device is None:
        return None
    if not torch.cuda.is_available() or torch.version.hip:
        return "the installed PyTorch is not a CUDA build"
    if torch.cuda.get_device_capability(device) < (8, 0):
        return "it needs a GPU of compute capability 8.0 or more"
    if not (os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")):
        return "Triton needs a C compiler to launch kernels, and none is on the PATH"
    return None


def check_engine(name: str, like: Array) -> None:
    reason = why_unusable(name, like)
    if reason:
        raise unusable(name, reason)


def choose_engine(name: str, job: Job) -> Engine:
    if name == "auto":
        name = _best_for(job)
        warn_of_failures()
    if name in FAILURES:
        raise unusable(name, FAILURES[name])
    module = name if name != "numba" else "numba.running" if job.on_line else "numba.pairs"
    engine: Engine = import_module(f"{__name__}.{module}").ENGINE
    return engine


def _best_for(job: Job) -> str:
    global _work_without_numba
    if not is_numpy(job.like):
        return "triton" if on_gpu(job.like) and not why_unusable("triton", job.like) else "array"
    # Numba is loaded once the work done without it would have paid for that.
    _work_without_numba += job.work
    repays = f"{__name__}.numba" in sys.modules or _work_without_numba > _NUMBA_COMPILE
    repays = repays or (_work_without_numba > _NUMBA_LOAD and _numba_has_compiled())
    return "numba" if repays and job.work > 1e6 and not why_unusable("numba", job.like) else "array"


@cache
def _numba_has_compiled() -> bool:
    """Look where Numba keeps its code. Asking it would take half of what loading it does."""
    chosen, beside = os.environ.get("NUMBA_CACHE_DIR"), Path(__file__).parent / "numba/__pycache__"
    homes = [chosen] if chosen else ["~/.cache/numba", "~/Library/Caches/numba"]
    folders = [found for home in homes for found in Path(home).expanduser().glob("numba_*")]
    return any(
        any(folder.glob("select*.nbi")) or any(folder.glob("running*.nbi"))
        for folder in folders + [beside] * (not chosen)
    )
