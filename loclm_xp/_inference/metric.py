"""How much a difference in each column counts in the distance."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from .._backend import Array, backend_of, beside, gather, indices, is_array, namespace, untracked
from .._data.numbers import in_days, is_duration
from .._data.schema import Schema
from .._data.variables import Variable
from .._messages import UserValueError, listing
from .scaling import ScaledRows, center_and_scale
from .settings import Settings


def metric_of(rows: ScaledRows, schema: Schema, settings: Settings) -> Array:
    """Return (d, B) what a difference in each column is multiplied by."""
    backend, owners, unit = backend_of(rows.x), rows.columns.owners, rows.unit
    xp = backend.xp
    if settings.rule == "tau" and not settings.is_auto:
        positions = [variable.position for variable in schema.variables]
        taus = dict(zip(positions, tau_by_variable(settings.bandwidth, schema), strict=True))
        each = [taus.get(owner.position, 1.0) for owner in owners]
        each = [backend.move(np.asarray(tau) if isinstance(tau, float) else tau) for tau in each]
        metric = unit / xp.stack(each)[:, None]
    elif settings.standardises:
        metric = xp.where(rows.numeric, 1 / _spreads(rows), 1.0)
    else:  # a radius that comes from the distances has no unit of its own
        counted = rows.columns.present & np.array([[owner.in_distance] for owner in owners])
        largest = xp.max(xp.where(beside(counted, unit), unit, 0.0), axis=0)
        metric = xp.where(beside(counted, unit), unit / xp.where(largest > 0, largest, 1.0), 1.0)
    if settings.stretch is None:
        return metric
    stretch = backend.move(settings.stretch)
    lon = [owner.position for owner in owners if owner.sphere == "lon"]
    positions = [lon[0] if owner.sphere else owner.position for owner in owners]
    return metric * gather(stretch, indices(positions, stretch))[:, None]


def _spreads(rows: ScaledRows) -> Array:
    """Return (d, B) each column's standard deviation or, in a round, that about its centroid."""
    xp, spreads = namespace(rows.x), center_and_scale(rows.x, rows.members.sizes)[1]
    if not rows.columns.rounds:
        return spreads
    varies = xp.max(untracked(rows.x), axis=2) > xp.min(untracked(rows.x), axis=2)
    together = np.eye(spreads.shape[0])
    for own in rows.columns.rounds:
        together[np.ix_(own, own)] = 1
    total = beside(together, spreads) @ xp.where(varies, spreads**2, 0.0)
    return xp.sqrt(xp.where(total > 0, total, 1.0))


def tau_by_variable(tau: Any, schema: Schema) -> list[float | Array]:
    """Return tau for each variable, in its own units. A tensor stays one."""
    everything = sorted(schema.variables + schema.constant, key=lambda variable: variable.position)
    keys = [variable.key for variable in everything]
    if isinstance(tau, list):
        if len(tau) != len(keys):
            raise UserValueError(
                f"tau has {len(tau)} values, but x has the columns {listing(keys)}."
            )
        tau = dict(zip(keys, tau, strict=True))
    if not isinstance(tau, Mapping):
        tau = {variable.key: tau for variable in everything if variable.kind != "factor"}
    unknown = [key for key in tau if key not in keys]
    if unknown:
        raise UserValueError(
            f"tau names {listing(unknown)}, but the regressors are {listing(keys)}."
        )
    pair = [variable.key for variable in everything if variable.sphere]
    if given := [tau[key] for key in pair if key in tau]:
        if given[0] != given[-1]:
            raise UserValueError(f"{listing(pair)} are one point, so they take one tau, in km.")
        tau = {**tau, **dict.fromkeys(pair, given[0])}
    return [_tau_of(variable, tau) for variable in schema.variables]


def _tau_of(variable: Variable, tau: Mapping[Any, Any]) -> float | Array:
    if not variable.in_distance or (variable.kind == "factor" and variable.key not in tau):
        return 1.0
    if variable.key not in tau:
        raise UserValueError(f"tau has no value for the numeric column {variable.key!r}. Add one.")
    value = tau[variable.key]
    if not is_duration(value):
        return value if is_array(value) and not isinstance(value, np.generic) else float(value)
    if variable.kind in ("number", "factor"):
        raise UserValueError(
            f"tau is a duration, but column {variable.key!r} holds no dates. "
            "Pass a mapping from each column's name to its tau."
        )
    return in_days(value, "tau")
