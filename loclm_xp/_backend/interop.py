"""Running PyTorch code on CuPy's arrays, with no copy."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import wraps
from typing import Any

import array_api_compat as compat

from .arrays import Array, on_gpu


def through_torch(function: Callable[..., Any]) -> Callable[..., Any]:
    """Let a function of tensors take either library's arrays, on their own device and stream."""

    @wraps(function)
    def wrapped(first: Array, *rest: Any) -> Any:
        import torch

        if not on_gpu(first):
            return function(first, *rest)
        if compat.is_torch_array(first):
            with torch.cuda.device(first.device):
                return function(first, *rest)
        import cupy

        with ExitStack() as stack:
            stack.enter_context(torch.cuda.device(first.device.id))
            pointer = cupy.cuda.get_current_stream().ptr
            stream = torch.cuda.ExternalStream(pointer) if pointer else torch.cuda.default_stream()
            stack.enter_context(torch.cuda.stream(stream))
            result = function(*_converted((first, *rest), cupy.ndarray, torch.from_dlpack))
            # Not DLPack, for which PyTorch refuses CuPy's per-thread default stream.
            return _converted(result, torch.Tensor, cupy.asarray)

    return wrapped


def _converted(value: Any, kind: type, convert: Callable[[Any], Any]) -> Any:
    """Convert the arrays of one kind in nested, perhaps named, tuples and lists."""
    if isinstance(value, tuple | list):
        items = [_converted(item, kind, convert) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    return convert(value) if isinstance(value, kind) else value
