"""Warnings, errors that point at a value, and the phrases that they share."""

import inspect
import os
import warnings
from collections.abc import Hashable, Iterable
from contextlib import AbstractContextManager

_PACKAGE = os.path.dirname(__file__) + os.sep


class LoclmWarning(UserWarning):
    """Rows or columns were left out, or some predictions deserve doubt."""


class BadValue(ValueError):
    """One value of a table cannot be used. A reader of part of a file can renumber its row."""

    def __init__(self, source: str, column: Hashable, row: int, problem: str) -> None:
        super().__init__(source, column, row, problem)
        self.source, self.column, self.row, self.problem = source, column, row, problem

    def __str__(self) -> str:
        return f"Column {self.column!r} of {self.source}, at position {self.row}, {self.problem}"


def warn(message: str) -> None:
    """Warn at the first caller outside this package."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, LoclmWarning, stacklevel=level)


def quiet() -> AbstractContextManager[None]:
    """Return a context in which this package's warnings are not shown."""
    return warnings.catch_warnings(action="ignore", category=LoclmWarning)


def listing(items: Iterable[object], most: int = 10) -> str:
    shown = [repr(item) for item in items]
    more = f" and {len(shown) - most} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + more if shown else "none"


def counted(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"
