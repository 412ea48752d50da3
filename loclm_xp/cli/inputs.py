"""What TRAIN and NEW name, as something that can be read more than once."""

import os
import shutil
from collections.abc import Iterator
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
        # A workbook is a zip too. The name of the first member starts at byte 30.
        named = self.start[30:] == b"header.npy" or self.name.endswith(".loclm")
        return named or (self.start.startswith(SIGNATURE) and len(self.start) < 40)


@contextmanager
def open_input(name: str) -> Iterator[Input]:
    """Yield a file or a folder as it is, and a pipe or `-` as a temporary copy."""
    descriptor = 0 if name == "-" else descriptor_of(name)
    if descriptor is None and not os.path.exists(name):
        raise UserValueError(f"{name} does not exist.")
    if descriptor is None and (os.path.isfile(name) or os.path.isdir(name)):
        yield Input(name, Path(os.path.realpath(name)))
        return
    with TemporaryDirectory() as folder:
        copy, source = Path(folder) / "input", name if descriptor is None else os.dup(descriptor)
        with open(source, "rb") as stream, copy.open("wb") as file:
            shutil.copyfileobj(stream, file)
        yield Input("standard input" if name == "-" else name, copy)
