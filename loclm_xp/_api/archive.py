"""The arrays of an .npz file, with every claim that it makes checked before it is believed."""

import io
import os
import zipfile
from math import prod
from typing import IO

import numpy as np

SIGNATURE = b"PK\x03\x04"
_END_RECORD = 22  # bytes, which close a zip that has no comment


class Damaged(Exception):
    """The file was changed or cut short after it was written."""


def read_archive(file: IO[bytes]) -> dict[str, np.ndarray]:
    """Return the arrays by name. Another kind of file has none."""
    file = file if file.seekable() else io.BytesIO(file.read())
    if not SIGNATURE.startswith(file.read(4)) and not zipfile.is_zipfile(file):
        return {}
    try:
        with zipfile.ZipFile(file) as archive:
            _check_directory(archive, file)
            # Reading a member whole checks its sum, and its name against the directory's.
            members = ((member.filename, archive.read(member)) for member in archive.infolist())
            return {name[:-4]: _array(data) for name, data in members if name.endswith(".npy")}
    except (Damaged, MemoryError):
        raise
    except Exception as error:  # which depends on the bit that is wrong, and on Python's release
        raise Damaged(str(error) or type(error).__name__) from error


def _check_directory(archive: zipfile.ZipFile, file: IO[bytes]) -> None:
    """No checksum covers the directory, in which one wrong length can hide the later members."""
    size = file.seek(-_END_RECORD - len(archive.comment), os.SEEK_END)
    count, members = int.from_bytes(file.read(12)[10:], "little"), archive.infolist()
    if count != min(len(members), 0xFFFF):
        raise Damaged(f"it lists {len(members)} of {count} members")
    if sum(member.compress_size for member in members) > size:
        raise Damaged("it claims more bytes than it has")


def _array(data: bytes) -> np.ndarray:
    stream = io.BytesIO(data)
    np.lib.format.read_magic(stream)
    shape, _, dtype = np.lib.format.read_array_header_1_0(stream)
    if prod(shape) * dtype.itemsize != len(data) - stream.tell():
        raise Damaged(f"an array claims the shape {shape}, but has {len(data):,} bytes")
    return np.lib.format.read_array(io.BytesIO(data), allow_pickle=False)
