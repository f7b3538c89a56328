"""What all estimators share: checked input, the choice of backend, and the record of it."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import array_api_compat as compat
import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted, validate_data

from gpuclust._backend import BACKENDS, Workload, is_host, to_host, warn
from gpuclust._backend.workload import Kind
from gpuclust._checks import as_table, one_of
from gpuclust._job import Job, start_job


class Estimator(BaseEstimator):
    backend: str

    @property
    def _work_kind(self) -> Kind:
        """What the fitted points are."""
        return "centres"

    @contextmanager
    def _fitting(
        self,
        X: Any,
        sample_weight: Any,
        work: Workload,
        *,
        check_values: bool = True,
        in_blocks: bool = False,
        on_host: bool = False,
        reset: bool = True,
    ) -> Iterator[Job]:
        """The job of ``fit``. If that fails, the estimator stays as it was.

        A method that is sequential by nature runs ``on_host``, whatever the backend.
        """
        backend = one_of("backend", self.backend, BACKENDS)
        with start_job(
            X,
            "numpy" if on_host else backend,
            work,
            sample_weight=sample_weight,
            in_blocks=in_blocks and not on_host,
            check_values=check_values,
        ) as job:
            before = dict(vars(self))
            try:
                self._match_columns(X, job, reset)
                yield job
            except BaseException:
                self.__dict__ = before
                raise
            self.backend_ = job.backend
            self.kernels_ = "fused" if job.fused or on_host else "portable"

    @contextmanager
    def _applying(
        self,
        X: Any,
        attribute: str,
        sample_weight: Any = None,
        in_blocks: bool = True,
        n_added_columns: int = 0,
    ) -> Iterator[Job]:
        """The job of a method that compares rows with the fitted points in ``attribute``.

        Those are checked too, since they may have been set by hand.
        """
        check_is_fitted(self, attribute)
        points = as_table(getattr(self, attribute), attribute)
        if is_host(points) and not np.isfinite(points).all():
            raise ValueError(f"{attribute} contains NaN or infinity.")
        with start_job(
            X,
            self.backend,
            Workload(self._work_kind, points.shape[0], results=points.shape[0]),
            sample_weight=sample_weight,
            like=points,
            in_blocks=in_blocks,
        ) as job:
            self._match_columns(X, job, reset=False)
            if points.shape[1] != job.rows.like.shape[1] + n_added_columns:
                raise ValueError(
                    f"X has {job.rows.like.shape[1]} features, which does not suit {attribute} of "
                    f"shape {points.shape}."
                )
            yield job

    def _match_columns(self, X: Any, job: Job, reset: bool) -> None:
        validate_data(self, X, reset=reset, skip_check_array=True, ensure_2d=False)
        n_features = job.rows.like.shape[1]
        if reset:
            self.n_features_in_: int = n_features
        elif n_features != getattr(self, "n_features_in_", n_features):
            raise ValueError(
                f"X has {n_features} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input."
            )

    def _refuse_changed(self, reason: str, *names: str) -> None:
        """Raise if any of these parameters, which ``reason`` leaves no use for, has been set."""
        parameters = inspect.signature(type(self)).parameters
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


def warn_unconverged(method: str, max_iter: int) -> None:
    warn(
        f"{method} had not converged after max_iter={max_iter} iterations. Raise max_iter or tol.",
        ConvergenceWarning,
    )
