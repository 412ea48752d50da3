"""Every branch on which array library is in use. The rest of the package is plain array API."""

from . import counting
from .arrays import (
    Array,
    Namespace,
    block_elements,
    device_of,
    float32_is_reduced,
    full_precision,
    host_view,
    indices,
    is_array,
    is_numpy,
    namespace,
    needs_gradient,
    on_gpu,
    to_numpy,
    untracked,
)
from .choice import Backend, backend_of, choose_backend, home_of
from .interop import through_torch
from .primitives import add_at, argsort, clamp, contract, gather, kth_smallest, put, split_at

__all__ = [
    "Array",
    "Backend",
    "Namespace",
    "add_at",
    "argsort",
    "backend_of",
    "block_elements",
    "choose_backend",
    "clamp",
    "contract",
    "counting",
    "device_of",
    "float32_is_reduced",
    "full_precision",
    "gather",
    "home_of",
    "host_view",
    "indices",
    "is_array",
    "is_numpy",
    "kth_smallest",
    "namespace",
    "needs_gradient",
    "on_gpu",
    "put",
    "split_at",
    "through_torch",
    "to_numpy",
    "untracked",
]
