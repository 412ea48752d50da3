"""Putting the results of stacks back in the caller's order."""

from collections.abc import Sequence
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
        rows, size = members.rows, members.rows.shape[1]
        rows = rows if given is None else given[rows]
        if members.sizes.min() < size:
            rows = np.where(np.arange(size) < members.sizes[:, None], rows, _NOWHERE)
        return cls(members.responses[..., None], rows)


def placed(
    parts: Sequence[Array], places: Sequence[Places], shape: tuple[int, int], fill: float = np.nan
) -> Array:
    """Return (..., responses, positions) from each stack's values (..., t, q).

    With one response in `shape`, the values are those that all responses share.
    """
    xp, first, (responses, count) = namespace(parts[0]), parts[0], shape
    if places[0].positions is None and first.shape[-2] == responses:
        return first
    lead = first.shape[:-2]
    # One more place takes the padding.
    whole = xp.full(
        (*lead, responses * count + 1), fill, dtype=first.dtype, device=device_of(first)
    )
    for values, (own, positions) in zip(parts, places, strict=True):
        slots = positions = np.arange(count) if positions is None else positions
        if responses > 1:
            slots = np.where(positions == _NOWHERE, _NOWHERE, own * count + positions)
            values = xp.broadcast_to(values, (*lead, len(own), values.shape[-1]))
        slots = np.where(slots == _NOWHERE, responses * count, slots).ravel()
        put(whole, indices(slots, whole), xp.reshape(values, (*lead, slots.size)))
    return xp.reshape(whole[..., :-1], (*lead, responses, count))
