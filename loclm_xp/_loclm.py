"""The two ways to make a fit."""

from collections.abc import Iterable
from contextlib import ExitStack
from typing import Any

from ._backend import Backend, choose_backend, home_of
from ._data.training import Roles, Training, read_training
from ._fit import Fit
from ._settings import Settings, dtype_name, each_value, own_copy, radius_rule
from ._smoother import Smoother
from ._tuning import Tuning, compare, fit_with, search


def loclm(
    x: Any,
    y: Any,
    span: float | str | None = None,
    *,
    neighbors: int | str | None = None,
    tau: Any = None,
    kernel: str | None = None,
    degree: int = 1,
    weights: Any = None,
    robust: int = 0,
    factors: Any = None,
    unseen: str = "error",
    scale: bool = True,
    distance_on: Any = None,
    regress_on: Any = None,
    tol: float | None = None,
    backend: str | None = None,
    device: Any = None,
    dtype: Any = None,
    engine: str = "auto",
    progress: bool = False,
) -> Fit:
    """Fit a local regression of `y` on the columns of `x`.

    Parameters
    ----------
    x
        A pandas, polars or pyarrow table, a dict of columns, a Series, a list, or a 1-D or 2-D
        array of NumPy, CuPy or PyTorch. Text, categorical and boolean columns are factors.
    y
        Shape (n,) or (n, t), or the names of columns of `x`.
    span, neighbors, tau
        The radius at a query: a quantile of its distances (0.75 by default), the distance to its
        k-th neighbour, or a fixed length in the data's units. Give at most one. "auto" picks the
        value with the least leave-one-out error.
    kernel
        "tricube" (the default), "bisquare" or "gaussian" (the default with `tau`).
    degree
        Of the local polynomial: 0, 1 or 2.
    weights
        Prior weights of the rows, or the name of their column.
    robust
        The number of passes that weight down rows with large residuals.
    factors
        Columns to treat as factors whatever they hold.
    unseen
        What a level that the training data lacks gives: an "error", or "nan".
    scale
        Whether numeric columns are standardised. With `tau` they never are.
    distance_on, regress_on
        The columns that enter the distance and the local polynomial. Both default to all.
    tol
        Interpolate predictions, to this root-mean-square error in units of sd(y).
    backend, device
        Where to compute: "numpy", "torch" or "cupy"; by default, where the arrays are.
    dtype
        The precision of the per-pair work: "float64" (the default) or "float32".
    engine
        What does that work: "array", "numba", "triton" or "auto".
    progress
        Show a progress bar.
    """
    training, settings = prepare(**locals())
    with training.backend.active():
        if isinstance(settings.size, str):
            return search(training, settings, "loo").best
        return fit_with(Smoother(training, settings))


def tune(
    x: Any,
    y: Any,
    span: Iterable[float] | str | None = None,
    *,
    neighbors: Iterable[int] | str | None = None,
    tau: Iterable[Any] | str | None = None,
    criterion: str = "loo",
    **options: Any,
) -> Tuning:
    """Compare values of `span`, `neighbors` or `tau`, and keep the best fit.

    Give one of them as a list, or as "auto" to search a range that suits the data; with none,
    `span` is searched. `criterion` is "loo" (leave-one-out RMSE), "gcv" or "aicc".
    The other options are those of `loclm`.
    """
    if criterion not in ("loo", "gcv", "aicc"):
        raise ValueError(f"criterion must be 'loo', 'gcv' or 'aicc', not {criterion!r}.")
    given = any(value is not None for value in (span, neighbors, tau))
    rule, sizes = radius_rule(span, neighbors, tau) if given else ("span", "auto")
    training, settings = prepare(x, y, **{rule: "auto"}, **options)
    with training.backend.active():
        if isinstance(sizes, str) and sizes == "auto":
            return search(training, settings, criterion)
        return compare(training, settings, sizes, criterion)


def prepare(x: Any, y: Any, **options: Any) -> tuple[Training, Settings]:
    """Check the arguments of `loclm`, the cheap ones first, and read its data."""
    defaults = {"span": None, **(loclm.__kwdefaults__ or {})}
    unknown = options.keys() - defaults.keys()
    if unknown:
        raise TypeError(f"loclm has no option {min(unknown)!r}.")
    option: dict[str, Any] = defaults | options
    rule, size = radius_rule(option["span"], option["neighbors"], option["tau"])
    settings = Settings(
        rule,
        own_copy(size),
        kernel=option["kernel"] or ("gaussian" if rule == "tau" else "tricube"),
        dtype=dtype_name(option["dtype"]),
        **{
            name: option[name]
            for name in ("degree", "robust", "unseen", "scale", "tol", "engine", "progress")
        },
    )
    roles = Roles(*(option[name] for name in Roles._fields))
    with ExitStack() as stack:

        def place(columns: list[Any]) -> Backend:
            home = home_of([*columns, *each_value(settings.size)])
            backend = choose_backend(option["backend"], option["device"], home)
            stack.enter_context(backend.active())
            return backend

        return read_training(x, y, option["weights"], roles, settings.degree, place), settings
