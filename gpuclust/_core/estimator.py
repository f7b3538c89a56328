"""What all estimators share: checked input, the choice of backend, and the record of it."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any, NamedTuple

import array_api_compat as compat
import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from gpuclust._backend import BACKENDS, Array, Workload, is_host, to_host
from gpuclust._backend.workload import Kind
from gpuclust._core.context import Context, open_context
from gpuclust._core.validation import as_table, check_option, feature_names


class OnHost(NamedTuple):
    """Marks a fitted NumPy array that does not follow the caller's kind of array."""

    array: Array


class Estimator(BaseEstimator):
    """The base of every estimator.

    A subclass declares its fitted attributes as annotations, with the shape of each array, as in
    ``labels_: Annotated[Array, "n_samples"]``. `save` stores exactly those, and `load` checks them.
    """

    backend: str

    n_features_in_: int
    feature_names_in_: Annotated[Array, "n_features"]
    backend_: str
    kernels_: str

    @property
    def _work_kind(self) -> Kind:
        """What the fitted points are, for the choice of backend."""
        return "centres"

    @contextmanager
    def _fit_context(
        self,
        X: Any,
        sample_weight: Any,
        work: Workload,
        *,
        in_blocks: bool = False,
        on_host: bool = False,
        check_values: bool = True,
        resumes: bool = False,
    ) -> Iterator[Context]:
        """Open the context of a fit, with `open_context`'s options.

        A sequential method runs ``on_host``, whatever the backend. A fit that ``resumes`` an
        earlier one needs the same columns.
        """
        backend = check_option("backend", self.backend, BACKENDS)
        names = getattr(self, "feature_names_in_", None) if resumes else feature_names(X)
        with open_context(
            X,
            "numpy" if on_host else backend,
            work,
            sample_weight=sample_weight,
            in_blocks=in_blocks and not on_host,
            check_values=check_values,
            feature_names=names,
        ) as context:
            if resumes:
                self._check_features(X, context)
            yield context

    def _set_fitted(self, context: Context, **attributes: Any) -> None:
        """Replace all fitted attributes at once, so that a fit that fails changes nothing.

        Arrays become the kind that the caller passed in. Those that stay on the host whatever the
        input, such as class labels, are wrapped in `OnHost`.
        """
        fitted = {
            "n_features_in_": context.n_features,
            "backend_": context.backend,
            "kernels_": "fused" if context.fused_forms else "portable",
        }
        if context.feature_names is not None:
            fitted["feature_names_in_"] = context.feature_names
        for name, value in attributes.items():
            if isinstance(value, OnHost):
                fitted[name] = value.array
            else:
                is_array = compat.is_array_api_obj(value) and value.ndim > 0
                fitted[name] = context.to_output(value) if is_array else value
        others = {name: value for name, value in vars(self).items() if not name.endswith("_")}
        self.__dict__ = others | fitted

    @contextmanager
    def _predict_context(
        self,
        X: Any,
        attribute: str,
        sample_weight: Any = None,
        in_blocks: bool = True,
        n_added_columns: int = 0,
    ) -> Iterator[Context]:
        """Open the context of a call that compares rows with the fitted points in ``attribute``.

        Those are checked too, since they may have been set by hand.
        """
        check_is_fitted(self, attribute)
        points = as_table(getattr(self, attribute), attribute)
        if is_host(points) and not np.isfinite(points).all():
            raise ValueError(f"{attribute} contains NaN or infinity.")
        with open_context(
            X,
            self.backend,
            Workload(self._work_kind, points.shape[0], results=points.shape[0]),
            sample_weight=sample_weight,
            like=points,
            in_blocks=in_blocks,
        ) as context:
            self._check_features(X, context)
            if points.shape[1] != context.n_features + n_added_columns:
                raise ValueError(
                    f"X has {context.n_features} features, which does not suit {attribute} of "
                    f"shape {points.shape}."
                )
            yield context

    def _check_features(self, X: Any, context: Context) -> None:
        """Raise unless X has the columns of the fit."""
        validate_data(self, X, reset=False, skip_check_array=True, ensure_2d=False)
        if context.n_features != getattr(self, "n_features_in_", context.n_features):
            raise ValueError(
                f"X has {context.n_features} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input."
            )

    def _refuse_changed(self, reason: str, *names: str) -> None:
        """Raise if any of these parameters, which ``reason`` leaves no use for, has been set."""
        # A user's subclass may have another signature.
        own_class = next(
            cls for cls in type(self).__mro__ if cls.__module__.startswith("gpuclust.")
        )
        parameters = inspect.signature(own_class).parameters
        for name in names:
            if not np.array_equal(value := getattr(self, name), parameters[name].default):
                raise ValueError(f"{name}={value!r} has no effect with {reason}. Leave it out.")

    def __getstate__(self) -> dict[str, Any]:
        """Lazy labels are computed, as their Dask graph can hold the whole table."""
        state = super().__getstate__()
        return {
            name: to_host(value) if compat.is_dask_array(value) else value
            for name, value in state.items()
        }


class Transformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin):
    """For estimators whose ``transform`` keeps float32."""

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
