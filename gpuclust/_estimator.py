"""What all estimators share: checked input, the choice of backend, and the record of it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted, validate_data

from gpuclust._backend import Array, warn
from gpuclust._job import Job, start_job


class Estimator(BaseEstimator):
    backend: str

    @contextmanager
    def _fitting(
        self, X: Any, sample_weight: Any, meetings: float, check_values: bool = True
    ) -> Iterator[Job]:
        """The job of ``fit``. If that fails, the estimator stays as it was."""
        with start_job(
            X,
            self.backend,
            meetings=meetings,
            sample_weight=sample_weight,
            check_values=check_values,
        ) as job:
            before = dict(vars(self))
            try:
                validate_data(self, X, skip_check_array=True)
                self.n_features_in_: int = job.rows.shape[1]
                yield job
            except BaseException:
                self.__dict__ = before
                raise
            self.backend_ = job.site.name
            self.kernels_ = "fused" if job.fused else "portable"

    @contextmanager
    def _applying(self, X: Any, attribute: str, sample_weight: Any = None) -> Iterator[Job]:
        """The job of a method that compares rows with the fitted points in ``attribute``."""
        check_is_fitted(self, attribute)
        points: Array = getattr(self, attribute)
        with start_job(
            X, self.backend, meetings=points.shape[0], sample_weight=sample_weight, like=points
        ) as job:
            validate_data(self, X, reset=False, skip_check_array=True, ensure_2d=False)
            if job.rows.shape[1] != self.n_features_in_:
                raise ValueError(
                    f"X has {job.rows.shape[1]} features, but {type(self).__name__} is expecting "
                    f"{self.n_features_in_} features as input."
                )
            yield job


def warn_unconverged(method: str, max_iter: int) -> None:
    warn(
        f"{method} had not converged after max_iter={max_iter} iterations. Raise max_iter or tol.",
        ConvergenceWarning,
    )
