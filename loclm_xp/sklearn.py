"""Local regression as a scikit-learn estimator."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from ._api.loclm import loclm
from ._backend import is_array, is_numpy, to_numpy
from ._data.table import as_frame

__all__ = ["LocalLinearRegressor"]


class LocalLinearRegressor(MultiOutputMixin, RegressorMixin, BaseEstimator):
    """Exact local regression (LOESS). The parameters are those of `loclm_xp.loclm`.

    `X` may be a table with text and categorical columns. Rows with a missing value are left out
    of the fit, and predicted as NaN. Predictions are NumPy arrays, whatever the backend.

    Attributes
    ----------
    model_ : loclm_xp.Fit
        The fit, with its intervals, coefficients and summary.
    n_features_in_, feature_names_in_
        As in scikit-learn.
    """

    def __init__(
        self,
        span: float | str | None = None,
        *,
        neighbors: int | str | None = None,
        tau: Any = None,
        kernel: str | None = None,
        degree: int = 1,
        by: Any = None,
        robust: int = 0,
        factors: Any = None,
        unseen: str = "error",
        scale: bool = True,
        distance_on: Any = None,
        regress_on: Any = None,
        max_noise: float = 2.0,
        ridge: float = 0.0,
        tol: float | None = None,
        backend: str | None = None,
        device: Any = None,
        dtype: Any = None,
        engine: str = "auto",
        progress: bool = False,
    ) -> None:
        self.span = span
        self.neighbors = neighbors
        self.tau = tau
        self.kernel = kernel
        self.degree = degree
        self.by = by
        self.robust = robust
        self.factors = factors
        self.unseen = unseen
        self.scale = scale
        self.distance_on = distance_on
        self.regress_on = regress_on
        self.max_noise = max_noise
        self.ridge = ridge
        self.tol = tol
        self.backend = backend
        self.device = device
        self.dtype = dtype
        self.engine = engine
        self.progress = progress

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to X (n, d) and y (n,) or (n, t)."""
        X = self._checked(X, reset=True)
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        if not _reads_as_it_is(y):
            y = check_array(
                y,
                ensure_2d=False,
                allow_nd=True,
                ensure_all_finite="allow-nan",
                input_name="y",
                estimator=self,
            )
        if np.isscalar(sample_weight):
            sample_weight = np.full(len(y), sample_weight)
        self.model_ = loclm(X, y, weights=sample_weight, **self.get_params())
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Return the predictions at the rows of X."""
        check_is_fitted(self)
        return to_numpy(self.model_.predict(self._checked(X, reset=False)))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the R^2 of the predictions. `y` and the weights may be on a GPU."""
        y, weights = (to_numpy(each) if is_array(each) else each for each in (y, sample_weight))
        return float(super().score(X, y, weights))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _checked(self, X: Any, reset: bool) -> Any:
        if _reads_as_it_is(X) and np.ndim(X) != 1:
            return validate_data(self, X, reset=reset, skip_check_array=True)
        dtype = "numeric" if self.factors is None and self.by is None else object
        return validate_data(self, X, reset=reset, dtype=dtype, ensure_all_finite="allow-nan")


def _reads_as_it_is(data: Any) -> bool:
    """In scikit-learn's checks, tables would lose their factors, and arrays a mask or a device."""
    if is_array(data):
        return not is_numpy(data) or hasattr(data, "mask")
    return as_frame(data, "X") is not None
