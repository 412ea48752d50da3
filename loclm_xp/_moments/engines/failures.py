"""Going on when Numba or Triton cannot load or compile."""

from collections.abc import Callable
from functools import wraps
from traceback import walk_tb
from typing import ParamSpec, TypeVar

from ..._messages import UserValueError, option, warn

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


_COMPILERS = {"numba": "numba", "llvmlite": "numba", "triton": "triton"}  # package: its engine
_CURES = {
    "numba": "Set NUMBA_CACHE_DIR to an empty folder with room in it, or install Numba again",
    "triton": "It needs a C compiler, Python's headers, and room in TRITON_CACHE_DIR",
}
FAILURES: dict[str, str] = {}  # why an engine could not load or compile in this process
_untold: dict[str, str] = {}  # those that "auto" has yet to warn of


class EngineUnusable(UserValueError):
    pass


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
            note_failure(name, error)
        return run(*arguments, **options)

    return wrapped


def _engine_to_blame(error: Exception) -> str | None:
    """Return the engine whose compiler an error passed through, for whatever cause."""
    modules = [frame.f_globals.get("__name__") for frame, _ in walk_tb(error.__traceback__)]
    modules += [error.name] if isinstance(error, ImportError) else []
    packages = (str(module).partition(".")[0] for module in modules)
    return next((_COMPILERS[package] for package in packages if package in _COMPILERS), None)


def note_failure(name: str, error: Exception) -> str:
    cause = f"{type(error).__name__}: {error}".splitlines()[0][:200]
    reason = f"{name.title()} could not load or compile ({cause}). {_CURES[name]}"
    if FAILURES.setdefault(name, reason) is reason:
        _untold[name] = reason
    return reason


def unusable(name: str, reason: str) -> EngineUnusable:
    return EngineUnusable(
        f"{option('engine', name)} cannot run here: {reason}. Use {option('engine', 'auto')}."
    )


def warn_of_failures() -> None:
    for failed in list(_untold):
        if reason := _untold.pop(failed, None):  # only one thread gets it
            warn(f"Going on more slowly, without the {failed} engine: {reason}.")
