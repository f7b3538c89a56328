"""What all estimators share: checked input, the choice of backend, and the record of it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted, validate_data

from gpuclust._backend import BACKENDS, Array, Workload, warn
from gpuclust._backend.workload import Kind
from gpuclust._checks import one_of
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
        self, X: Any, attribute: str, sample_weight: Any = None, in_blocks: bool = True
    ) -> Iterator[Job]:
        """The job of a method that compares rows with the fitted points in ``attribute``."""
        check_is_fitted(self, attribute)
        points: Array = getattr(self, attribute)
        with start_job(
            X,
            self.backend,
            Workload(self._work_kind, points.shape[0], results=points.shape[0]),
            sample_weight=sample_weight,
            like=points,
            in_blocks=in_blocks,
        ) as job:
            self._match_columns(X, job, reset=False)
            yield job

    def _match_columns(self, X: Any, job: Job, reset: bool) -> None:
        validate_data(self, X, reset=reset, skip_check_array=True, ensure_2d=False)
        if reset:
            self.n_features_in_: int = job.rows.like.shape[1]
        elif job.rows.like.shape[1] != self.n_features_in_:
            raise ValueError(
                f"X has {job.rows.like.shape[1]} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input."
            )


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
