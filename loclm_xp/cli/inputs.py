"""What TRAIN and NEW name, as something that can be read more than once."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

from .._api.archive import SIGNATURE
from .._atomic import descriptor_of
from .._messages import UserValueError


@dataclass(frozen=True)
class Input:
    name: str  # as the user knows it
    path: Path  # of a regular file or a folder

    def __str__(self) -> str:
        return self.name

    @cached_property
    def start(self) -> bytes:
        """The first bytes of a file, which tell its format."""
        if self.path.is_dir():
            return b""
        with self.path.open("rb") as file:
            return file.read(40)

    @property
    def is_model(self) -> bool:
        is_other_zip = self.name.lower().endswith((".xlsx", ".ods", ".zip"))
        # Either sign will do, so that a model that is damaged in the other is reported as that.
        is_zip = self.start.startswith(SIGNATURE) or self.start[30:] == b"header.npy"
        return is_zip and not is_other_zip


@contextmanager
def open_input(name: str) -> Iterator[Input]:
    """Yield a file or a folder as it is, and a pipe or `-` as a temporary copy."""
    descriptor = 0 if name == "-" else descriptor_of(name)
    if descriptor is None and not os.path.exists(name):
        raise UserValueError(f"{name} does not exist.")
    if descriptor is None and (os.path.isfile(name) or os.path.isdir(name)):
        yield Input(name, Path(os.path.realpath(name)))
        return
    with open(name if descriptor is None else os.dup(descriptor), "rb") as stream:
        chunks = iter(lambda: stream.read(1 << 20), b"")
        with copy_of("standard input" if name == "-" else name, chunks) as copy:
            yield copy


@contextmanager
def copy_of(name: str, chunks: Iterable[bytes]) -> Iterator[Input]:
    with TemporaryDirectory() as folder:
        path = Path(folder) / "input"
        with path.open("wb") as file:
            file.writelines(chunks)
        yield Input(name, path)
