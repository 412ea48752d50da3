"""Joins predictions to PyTorch's graph. Backward visits the pairs again, so none is kept."""

from collections.abc import Callable
from typing import Any

import torch


def with_gradient(
    values: torch.Tensor,
    inputs: tuple[torch.Tensor, ...],
    backward: Callable[[torch.Tensor], tuple[torch.Tensor, ...]],
) -> torch.Tensor:
    """Return `values` as a function of `inputs`, whose gradients `backward` gives."""
    result: torch.Tensor = _Attached.apply(values, backward, *inputs)
    return result


class _Attached(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: torch.Tensor, backward: Any, *_: torch.Tensor) -> torch.Tensor:
        ctx.gradients = backward
        return values.clone()

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, upstream: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        return None, None, *ctx.gradients(upstream)
