"""Putting the results of stacks back in the caller's order."""

import math
import threading
from typing import NamedTuple, Self

import numpy as np

from .._backend import Array, device_of, indices, namespace, put
from .problems import Members

_NOWHERE = -1


class Places(NamedTuple):
    """Where the values (t, q) of a stack belong in a table of all responses by all positions."""

    responses: np.ndarray  # (t, ...), which broadcasts against the positions
    positions: np.ndarray | None  # q of them, or None for all in order. Padding is _NOWHERE

    @classmethod
    def of_rows(cls, members: Members, given: np.ndarray | None = None) -> Self:
        """Return the places of a stack's rows: `given` is each training row's, unless its own."""
        if members.listed is None:
            return cls(members.responses[:, :1], given)
        rows, size = members.rows, members.sizes.max()
        rows = rows if given is None else given[rows]
        if members.sizes.min() < size:
            rows = np.where(np.arange(size) < members.sizes[:, None], rows, _NOWHERE)
        return cls(members.responses[..., None], rows)


class Collector:
    """Tables (..., responses, positions) that stacks fill in, each from its own thread."""

    def __init__(self, responses: int, positions: int, fill: float = np.nan) -> None:
        """With one response, the values are those that all the responses share."""
        self._shape, self._fill, self._lock = (responses, positions), fill, threading.Lock()
        self._flat: dict[str, Array] = {}  # with one more place at the end, which takes the padding
        self._whole: dict[str, Array] = {}

    def add(self, parts: dict[str, Array], places: Places) -> None:
        """Take a stack's values (..., t, q) for each table."""
        first, (responses, count), (own, slots) = next(iter(parts.values())), self._shape, places
        if slots is None and first.shape[-2] == responses:
            self._whole = parts
            return
        with self._lock:
            self._flat = self._flat or {name: self._blank(part) for name, part in parts.items()}
        slots = np.arange(count) if slots is None else slots
        slots = np.where(
            slots == _NOWHERE, responses * count, own * count + slots if responses > 1 else slots
        )
        for name, flat in self._flat.items():
            part = namespace(flat).reshape(parts[name], (*flat.shape[:-1], slots.size))
            put(flat, indices(slots.ravel(), flat), part)

    def tables(self) -> dict[str, Array]:
        return self._whole or {
            name: namespace(flat).reshape(flat[..., :-1], (*flat.shape[:-1], *self._shape))
            for name, flat in self._flat.items()
        }

    def _blank(self, part: Array) -> Array:
        shape = (*part.shape[:-2], math.prod(self._shape) + 1)
        return namespace(part).full(shape, self._fill, dtype=part.dtype, device=device_of(part))
