"""Saved models: a zip of a JSON header and NumPy arrays, with no pickle in it.

docs/saving.md describes the format. Every later release must open the files of this one.
"""

import io
import json
import os
import zipfile
from collections.abc import Mapping
from dataclasses import asdict
from typing import IO, Any

import numpy as np

from ._atomic import replacing
from ._backend import choose_backend, is_array, to_numpy
from ._data.schema import Schema, Variable
from ._data.training import Training
from ._fit import Fit, restored
from ._settings import Settings, is_duration, tau_by_variable
from ._surface import Surface

FORMAT = 1
_SAVED_SETTINGS = ("rule", "kernel", "degree", "robust", "unseen", "scale", "tol", "dtype")


def save(fit: Fit, path: str | os.PathLike[str]) -> None:
    with replacing(path) as draft, draft.open("wb") as file:
        _write(fit, file)


def load(
    path: str | os.PathLike[str],
    backend: str | None = None,
    device: Any = None,
    *,
    engine: str = "auto",
    progress: bool = False,
) -> Fit:
    """Open a fit that `Fit.save` wrote, on any backend and device (by default NumPy)."""
    with open(path, "rb") as file:
        return _read(file, os.fspath(path), backend, device, engine, progress)


def to_bytes(fit: Fit) -> bytes:
    buffer = io.BytesIO()
    _write(fit, buffer)
    return buffer.getvalue()


def from_bytes(data: bytes, backend: str | None, device: Any, engine: str) -> Fit:
    return _read(io.BytesIO(data), "The pickle", backend, device, engine, progress=False)


def _write(fit: Fit, file: IO[bytes]) -> None:
    training, settings = fit._training, fit._settings
    header = {
        "loclm_xp": FORMAT,
        "schema": asdict(training.schema),
        "responses": training.responses,
        "y_is_vector": training.y_is_vector,
        "is_float32": training.is_float32,
        "settings": {name: getattr(settings, name) for name in _SAVED_SETTINGS},
        "size": _saved_size(settings, training.schema),
    }
    arrays = {
        "x": training.x,
        "y": training.y,
        "weights": training.weights,
        "usable": training.usable,
        "robustness": fit._smoother.robustness,
        **(fit._surface.arrays() if fit._surface else {}),
    }
    text = np.frombuffer(json.dumps(header, default=_plain).encode(), np.uint8)
    host = {name: to_numpy(array) for name, array in arrays.items() if array is not None}
    np.savez(file, header=text, **host)  # type: ignore[arg-type]


def _saved_size(settings: Settings, schema: Schema) -> Any:
    """Return the radius parameter as a number, or for tau as [name, number] pairs."""
    size = settings.size
    if not is_duration(size) and not isinstance(size, Mapping | list):
        return _number(size)
    taus = zip(schema.variables, tau_by_variable(size, schema), strict=True)
    return [[variable.key, _number(tau)] for variable, tau in taus]


def _number(value: Any) -> float:
    return float(to_numpy(value) if is_array(value) else value)


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    raise TypeError(f"A model with the column name {value!r} cannot be saved. Use text for names.")


def _read(
    file: IO[bytes], name: str, backend: str | None, device: Any, engine: str, progress: bool
) -> Fit:
    home = choose_backend(backend, device)
    header, arrays = _contents(file, name)
    try:
        saved = header["schema"]
        variables, constant = (
            tuple(map(_variable, saved[key])) for key in ("variables", "constant")
        )
        schema = Schema(variables, constant, saved["named"], saved["given_columns"])
        training = Training(
            schema,
            arrays["x"],
            arrays["y"],
            arrays.get("weights"),
            arrays.get("usable"),
            tuple(header["responses"]),
            header["y_is_vector"],
            header["is_float32"],
        )
        size, options = header["size"], header["settings"]
        size = {_key(key): tau for key, tau in size} if isinstance(size, list) else size
    except (KeyError, TypeError) as error:
        raise ValueError(f"{name} is a damaged model: {error!r}. Save it again.") from error
    settings = Settings(size=size, engine=engine, progress=progress, **options)
    return restored(training, settings, arrays.get("robustness"), Surface.from_arrays(arrays), home)


def _contents(file: IO[bytes], name: str) -> tuple[Mapping[str, Any], dict[str, np.ndarray]]:
    foreign = ValueError(f"{name} is not a loclm_xp model. Models are written by Fit.save.")
    if file.read(2) != b"PK":
        raise foreign
    file.seek(0)
    try:
        with np.load(file, allow_pickle=False) as archive:
            if "header" not in archive:
                raise foreign
            header = json.loads(archive["header"].tobytes())
            if not isinstance(header, dict) or not isinstance(header.get("loclm_xp"), int):
                raise foreign
            arrays = dict(archive) if header["loclm_xp"] <= FORMAT else {}
    except (zipfile.BadZipFile, EOFError, OSError, ValueError, NotImplementedError) as error:
        if error is foreign:
            raise
        raise ValueError(f"{name} is truncated or damaged ({error}). Save it again.") from error
    if header["loclm_xp"] > FORMAT:
        raise ValueError(
            f"{name} has model format {header['loclm_xp']}, but this release reads up to "
            f"{FORMAT}. Upgrade loclm_xp."
        )
    return header, arrays


def _variable(fields: Mapping[str, Any]) -> Variable:
    return Variable(**{**fields, "key": _key(fields["key"]), "levels": tuple(fields["levels"])})


def _key(key: Any) -> Any:
    """JSON turns a tuple, the name of a column under a multi-level header, into a list."""
    return tuple(key) if isinstance(key, list) else key
