"""Local regression as a PyTorch layer."""

from typing import Any

import torch

from ._fit import Fit
from ._loclm import prepare
from ._settings import each_value
from ._smoother import Smoother
from ._tuning import fit_with

__all__ = ["LocalLinear"]


class LocalLinear(torch.nn.Module):
    """Differentiable local regression of `y` on `x`, evaluated at queries.

    Parameters
    ----------
    x, y
        Training data to keep as buffers, of shapes (n, d) and (n,) or (n, t). Without them, pass
        the data to each call.
    learn_scale
        Learn how much each column counts in the distance. The parameter `log_scale` starts at 0
        and applies after standardising.
    in_features
        The number of columns d, which `learn_scale` needs if `x` is not given.
    **options
        Those of `loclm`, but for `backend` and `device`. A `torch.nn.Parameter` given as `tau`
        is learned, and any other tensor is kept as a buffer.
    """

    x: torch.Tensor | None
    y: torch.Tensor | None

    def __init__(
        self,
        x: Any = None,
        y: Any = None,
        *,
        learn_scale: bool = False,
        in_features: int | None = None,
        **options: Any,
    ) -> None:
        super().__init__()
        if (x is None) != (y is None):
            raise ValueError("Pass both x and y to store them, or neither.")
        if {"backend", "device"} & set(options):
            raise TypeError("A layer computes where its tensors are. Move it with .to(device).")
        tau = options.get("tau")
        if not torch.is_tensor(tau) and any(map(torch.is_tensor, each_value(tau))):
            raise TypeError("To hold tau for each column, pass one tensor of shape (columns,).")
        tensors = {name: value for name, value in options.items() if torch.is_tensor(value)}
        self.options = {name: value for name, value in options.items() if name not in tensors}
        self._tensor_options = tuple(tensors)
        for name, value in {"x": x, "y": y, **tensors}.items():
            if isinstance(value, torch.nn.Parameter):
                self.register_parameter(name, value)
            else:
                copy = None if value is None else torch.as_tensor(value).detach().clone()
                self.register_buffer(name, copy)
        if self.x is not None:
            in_features = self.x.shape[-1] if self.x.ndim > 1 else 1
        if learn_scale and in_features is None:
            raise ValueError("learn_scale needs the number of columns: pass in_features, or x.")
        device = None if self.x is None else self.x.device
        scale = torch.zeros(in_features or 0, device=device)
        self.log_scale = torch.nn.Parameter(scale) if learn_scale else None

    def forward(
        self,
        queries: torch.Tensor | None = None,
        x: torch.Tensor | None = None,
        y: torch.Tensor | None = None,
        weights: torch.Tensor | None = None,
    ) -> torch.Tensor:
        """Return predictions (..., m[, t]) at queries (..., m, d) from x (..., n, d) and y.

        Leading dimensions of `x` are independent problems. With `queries=None`, return the
        leave-one-out predictions at the rows of `x`, which do not leak their own labels.
        """
        if (x is None) != (y is None):
            raise ValueError("Pass both x and y, or neither to use the stored data.")
        x, y = (self.x, self.y) if x is None else (x, y)
        if x is None or y is None:
            raise ValueError("This layer stores no data. Call it as layer(queries, x, y).")
        result: torch.Tensor = self._batched(queries, x, y, weights)
        return result

    def extra_repr(self) -> str:
        stored = {} if self.x is None else {"x": tuple(self.x.shape)}
        return ", ".join(f"{name}={value!r}" for name, value in (stored | self.options).items())

    @torch.compiler.disable
    def _batched(
        self, queries: torch.Tensor | None, x: torch.Tensor, y: torch.Tensor, weights: Any
    ) -> torch.Tensor:
        if x.ndim > 2:
            given = {"y": y, "weights": weights}
            if queries is not None and queries.ndim > 2:
                given["queries"] = queries
            for name, value in given.items():
                if value is not None and value.shape[0] != x.shape[0]:
                    raise ValueError(
                        f"x has the shape {tuple(x.shape)} but {name} has {tuple(value.shape)}. "
                        "Their batch dimensions must agree."
                    )
            each = (
                queries.unbind()
                if "queries" in given and queries is not None
                else [queries] * len(x)
            )
            all_weights = [None] * len(x) if weights is None else weights.unbind()
            return torch.stack([*map(self._batched, each, x.unbind(), y.unbind(), all_weights)])
        fit = self._fit(x, y, weights)
        if queries is None:
            result = fit._loo_predictions()
        elif queries.ndim > 2:
            result = fit.predict(queries.flatten(0, -2)).unflatten(0, queries.shape[:-1])
        else:
            result = fit.predict(queries)
        dtype = torch.promote_types(x.dtype, y.dtype)
        return result.to(dtype) if dtype.is_floating_point else result

    def _fit(self, x: torch.Tensor, y: torch.Tensor, weights: torch.Tensor | None) -> Fit:
        options = self.options | {name: getattr(self, name) for name in self._tensor_options}
        if weights is not None:
            options["weights"] = weights
        training, settings = prepare(x, y, **options)
        if isinstance(settings.size, str):
            raise ValueError(f"A layer needs a fixed {settings.rule}. Choose one with tune().")
        smoother = Smoother(training, settings)
        if self.log_scale is not None and training.schema.owners:
            if training.schema.given_columns != len(self.log_scale):
                raise ValueError(
                    f"x has {training.schema.given_columns} columns, "
                    f"but the layer has scales for {len(self.log_scale)}."
                )
            if not self.log_scale.exp().isfinite().all():
                raise ValueError("log_scale is not finite: the training has diverged.")
            positions = [variable.position for variable in training.schema.owners]
            smoother = smoother.stretched(smoother.backend.move(self.log_scale[positions]).exp())
        return fit_with(smoother)
