"""Engines do the per-pair work. The array engine is complete; the others are accelerators."""

import os
import shutil
import sys
from collections.abc import Callable
from functools import cache, wraps
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from traceback import walk_tb
from typing import NamedTuple, ParamSpec, TypeVar

from ..._backend import Array, backend_of, is_numpy, on_gpu
from ..._messages import UserValueError, option, warn
from .base import Engine

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

NAMES = ("auto", "array", "numba", "triton")

# The multiply-adds on which Numba saves the time that it takes to load, and to compile.
_NUMBA_LOAD, _NUMBA_COMPILE = 1.5e10, 2e11
_work_without_numba = 0.0

_COMPILERS = {"numba": "numba", "llvmlite": "numba", "triton": "triton"}  # package: its engine
_CURES = {
    "numba": "Set NUMBA_CACHE_DIR to an empty folder with room in it, or install Numba again",
    "triton": "It needs a C compiler, Python's headers, and room in TRITON_CACHE_DIR",
}
_failures: dict[str, str] = {}  # why an engine could not load or compile in this process
_untold: dict[str, str] = {}  # those that "auto" has yet to warn of


class EngineUnusable(UserValueError):
    pass


class Job(NamedTuple):
    like: Array  # an array of the job's library and device
    work: float  # multiply-adds, if every candidate pair is visited
    on_line: bool  # running sums apply


def why_unusable(name: str, like: Array) -> str | None:
    """Return why an engine cannot take arrays such as `like`, or None if it can."""
    if name in _failures:
        return _failures[name]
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
        return _note_failure("triton", error)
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
        raise _unusable(name, reason)


def choose_engine(name: str, job: Job) -> Engine:
    if name == "auto":
        name = _best_for(job)
        for failed in list(_untold):
            if reason := _untold.pop(failed, None):  # only one thread gets it
                warn(f"Going on more slowly, without the {failed} engine: {reason}.")
    if name in _failures:
        raise _unusable(name, _failures[name])
    module = name if name != "numba" else "numba.running" if job.on_line else "numba.pairs"
    engine: Engine = import_module(f"{__name__}.{module}").ENGINE
    return engine


def survives_its_engine(run: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Start a computation again if a compiler fails, which may happen at any kernel's first use.

    The failure is noted, so that "auto" then picks another engine and a named one says why not.
    """

    @wraps(run)
    def wrapped(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        try:
            return run(*arguments, **options)
        except EngineUnusable:  # another thread may have noted a failure since this one's plan
            pass
        except Exception as error:
            name = _engine_to_blame(error)
            if name is None or isinstance(error, MemoryError):
                raise
            _note_failure(name, error)
        return run(*arguments, **options)

    return wrapped


def _engine_to_blame(error: Exception) -> str | None:
    """Return the engine whose compiler an error came out of. Any other error is our own."""
    modules = [frame.f_globals.get("__name__") for frame, _ in walk_tb(error.__traceback__)]
    modules += [error.name] if isinstance(error, ImportError) else []
    packages = (str(module).partition(".")[0] for module in modules)
    return next((_COMPILERS[package] for package in packages if package in _COMPILERS), None)


def _note_failure(name: str, error: Exception) -> str:
    cause = f"{type(error).__name__}: {error}".splitlines()[0][:200]
    reason = f"{name.title()} could not load or compile ({cause}). {_CURES[name]}"
    if _failures.setdefault(name, reason) is reason:
        _untold[name] = reason
    return reason


def _unusable(name: str, reason: str) -> EngineUnusable:
    return EngineUnusable(
        f"{option('engine', name)} cannot run here: {reason}. Use {option('engine', 'auto')}."
    )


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
