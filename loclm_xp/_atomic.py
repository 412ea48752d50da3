"""Files that appear whole or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def check_target(path: str | os.PathLike[str]) -> None:
    folder = Path(os.path.realpath(path)).parent
    if os.path.isdir(path):
        raise IsADirectoryError(f"{path} is a folder. Give the name of a file.")
    if not os.path.exists(path) and not folder.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: the folder {folder} does not exist.")


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a path to write to. It takes the place of `path` only if all goes well."""
    check_target(path)
    if os.path.exists(path) and not os.path.isfile(path):
        yield Path(path)  # a device or a pipe, which cannot be replaced
        return
    target = Path(os.path.realpath(path))  # a link keeps pointing at the file
    draft = target.with_name(f".{secrets.token_hex(6)}.part")
    try:
        draft.touch(exist_ok=False)
        if target.exists():
            shutil.copymode(target, draft)
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        os.replace(draft, target)
    finally:
        draft.unlink(missing_ok=True)
