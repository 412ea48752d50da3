"""What each command does."""

import os
from argparse import Namespace
from collections.abc import Iterator
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
from tqdm import tqdm

from .. import Fit, __version__, loclm
from .. import tune as tune_radius
from .._atomic import check_target, replacing
from .._backend import choose_backend, host_view, to_numpy
from .._data.table import Table
from .._messages import BadValue
from .._moments.engines import NAMES as ENGINES
from .._moments.engines import why_unusable
from .._run.threads import thread_limit
from .fitting import (
    dialect_of,
    is_model,
    obtain_fit,
    radius_options,
    reader_for,
    shows_progress,
    train,
)
from .reading import Source, first_bytes, open_table
from .writing import write_table

USER_ERRORS = (
    ValueError,
    TypeError,
    OSError,
    ImportError,
    RuntimeError,
    duckdb.Error,
    pa.ArrowException,
)


def fit(flags: Namespace) -> None:
    _check_outputs([flags.output], [flags.train])
    model = train(flags, loclm, shows_progress(flags), **radius_options(flags))
    if flags.output:
        model.save(flags.output)
    print(model.summary())


def tune(flags: Namespace) -> None:
    _check_outputs([flags.output, flags.plot], [flags.train])
    options = radius_options(flags, several=True)
    tuning = train(flags, tune_radius, shows_progress(flags), criterion=flags.criterion, **options)
    print(f"{tuning.parameter:>10}  {tuning.criterion}")
    best = tuning.best._state.settings.bandwidth
    for value, score in tuning.scores.items():
        print(f"{value:>10}  {score:.6g}" + ("  best" if value == best else ""))
    if flags.output:
        tuning.best.save(flags.output)
    if flags.plot:
        _save_figure(tuning.plot(), flags.plot)


def plot(flags: Namespace) -> None:
    _check_outputs([flags.output], [flags.train])
    _save_figure(obtain_fit(flags, progress=False).plot(level=flags.level), flags.output)


def predict(flags: Namespace) -> None:
    _check_outputs([flags.output], [flags.train, flags.new])
    if flags.new is None and is_model(flags.train):
        raise ValueError(f"{flags.train} is a model. Name the table to predict after it.")
    model = obtain_fit(flags, progress=shows_progress(flags) and flags.new is None)
    with open_table(flags.new or flags.train, dialect_of(flags, new=bool(flags.new))) as source:
        write_table(_with_predictions(model, source, flags), flags.output, flags.decimal)


def info(_: Namespace) -> None:
    print(f"loclm-xp {__version__}, up to {thread_limit()} CPU threads")
    for name, kind in (("numpy", "cpu"), ("torch", "cpu"), ("torch", "cuda"), ("cupy", "cuda")):
        for number in range(64 if kind == "cuda" else 1):
            device = f"cuda:{number}" if kind == "cuda" else kind
            try:
                array = choose_backend(name, device).move(np.zeros(1))
            except (ImportError, RuntimeError) as error:
                if not number:
                    print(f"{name} on {kind}: no. {error}")
                break
            reasons = {
                e: why_unusable(e, host_view(array) if e == "numba" else array) for e in ENGINES[1:]
            }
            print(
                f"{name} on {device}: yes, with engines",
                ", ".join(e for e, why in reasons.items() if not why),
            )
            if kind == "cuda" and reasons["triton"]:
                print(f"  no triton: {reasons['triton']}")


def _with_predictions(model: Fit, source: Source, flags: Namespace) -> Iterator[pa.Table]:
    schema, reader = model._state.training.schema, reader_for(flags)
    if schema.named:
        positions = [source.position(str(variable.key)) for variable in schema.inputs]
    else:
        positions = schema.match(Table(source.path, None, source.names, 0))
    whole = _results(model, None, flags) if flags.new is None else None
    done = 0
    with tqdm(unit="row", unit_scale=True, disable=not shows_progress(flags)) as bar:
        for batch in source.batches:
            if whole is not None:
                results = {
                    name: values[done : done + batch.num_rows] for name, values in whole.items()
                }
            else:
                try:
                    new = {
                        variable.key: reader.replay(
                            batch[at], source.names[at], source.path, variable
                        )
                        for variable, at in zip(schema.inputs, positions, strict=True)
                    }
                    results = _results(model, new or np.empty((batch.num_rows, 0)), flags)
                except BadValue as error:
                    raise BadValue(
                        source.path, error.column, done + error.row, error.problem
                    ) from None
            for name, values in results.items():
                if name in source.names:
                    raise ValueError(
                        f"{source.path} already has a column {name!r}. Choose another with --name."
                    )
                batch = batch.append_column(name, pa.array(values, from_pandas=True))
            done += batch.num_rows
            bar.update(batch.num_rows)
            yield batch


def _results(model: Fit, newdata: Any, flags: Namespace) -> dict[str, np.ndarray]:
    """Return the columns to add, by name."""
    if flags.interval:
        prefix = "" if flags.name == "prediction" else f"{flags.name}_"
        names = [flags.name, *(prefix + name for name in ("se", "lower", "upper"))]
        parts = dict(zip(names, model.interval(newdata, flags.level, flags.interval), strict=True))
    else:
        parts = {flags.name: model.predict(newdata)}
    responses = model._state.training.responses
    if not model._state.training.y_shape:
        return {name: to_numpy(values) for name, values in parts.items()}
    return {
        f"{name}_{response}": to_numpy(values).reshape(-1, len(responses))[:, j]
        for j, response in enumerate(responses)
        for name, values in parts.items()
    }


def _check_outputs(outputs: list[str | None], inputs: list[str | None]) -> None:
    """Fail before any long work if an input is missing, or an output cannot be written."""
    for path in filter(None, inputs):
        first_bytes(path)
    for output in filter(None, outputs):
        if os.path.exists(output) and any(
            os.path.samefile(output, path) for path in filter(None, inputs)
        ):
            raise ValueError(f"{output} is an input, and would be lost. Write to another file.")
        check_target(output)


def _save_figure(figure: Any, path: str) -> None:
    with replacing(path) as draft, draft.open("wb") as file:
        figure.savefig(file, format=os.path.splitext(path)[1][1:] or "png", dpi=150)
