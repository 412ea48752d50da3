"""Files that appear whole or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


def check_target(path: str | os.PathLike[str]) -> None:
    folder = Path(os.path.realpath(path)).parent
    if os.path.isdir(path):
        raise IsADirectoryError(f"{path} is a folder. Give the name of a file.")
    if not os.path.exists(path) and not folder.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: the folder {folder} does not exist.")


def descriptor_of(path: str | os.PathLike[str]) -> int | None:
    """Return the open descriptor that a name such as /dev/stdout stands for, if it does."""
    link = Path(path)
    for _ in range(40):  # as many links as Linux follows
        if link.name.isdecimal() and os.path.realpath(link.parent) == os.path.realpath("/dev/fd"):
            return int(link.name)
        if not link.is_symlink():
            break
        link = link.parent / link.readlink()
    return None


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Yield a file to write to. It takes the place of `path` only if all goes well."""
    check_target(path)
    descriptor = descriptor_of(path)
    if descriptor is not None or (os.path.exists(path) and not os.path.isfile(path)):
        # Neither can be replaced. Opening a descriptor anew would empty a log that it appends to.
        with open(path if descriptor is None else os.dup(descriptor), "wb") as stream:
            yield stream
        return
    target = Path(os.path.realpath(path))  # a link keeps pointing at the file
    draft = target.with_name(f".{secrets.token_hex(6)}.part")
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    finally:
        draft.unlink(missing_ok=True)
