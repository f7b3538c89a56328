"""The interface that all mixture estimators share."""

import math
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import DensityMixin
from sklearn.utils.validation import check_is_fitted

from gpuclust._backend import (
    Array,
    Device,
    Workload,
    as_float64,
    read_scalars,
    require_memory,
    row_chunks,
    to_host,
)
from gpuclust._backend.workload import Kind
from gpuclust._core.context import Context
from gpuclust._core.estimator import Estimator, warn_unconverged
from gpuclust._core.iteration import progress_bar
from gpuclust._core.validation import (
    Seed,
    as_generator,
    as_table,
    check_integer,
    check_option,
    check_real,
    check_shape,
    to_host_float64,
)
from gpuclust._data import soft_assignment as soft
from gpuclust._data.columns import Columns, broad_sample
from gpuclust._ops.chunked import each_chunk
from gpuclust._ops.soft_sums import SecondMoments
from gpuclust.mixture import starts
from gpuclust.mixture.em import Density, Family, Fit, Mixture, Trainer

_USUAL_PASSES = 20
_LEAST_START_ROWS = 8192


class MixtureEstimator(DensityMixin, Estimator, ABC):
    n_components: int
    priors: Any
    tol: float
    max_iter: int
    n_init: int
    init_params: str
    weights_init: Any
    means_init: Any
    warm_start: bool
    verbose: bool | int
    random_state: Seed

    @property
    def _work_kind(self) -> Kind:
        return "diagonal"

    @abstractmethod
    def _family(self, context: Context, columns: Columns | None = None) -> Family:
        """The kind of component. Fits pass ``columns``."""

    @abstractmethod
    def _blank(self, context: Context, columns: Columns, family: Any) -> Mixture:
        """Components that each cover all of the data."""

    @abstractmethod
    def _n_component_parameters(self) -> int: ...

    @abstractmethod
    def _drawing(self) -> Callable[[int, Array, np.random.Generator], Array]:
        """Gives ``draw(component, scratch, rng)``, for host rows in the shape of the scratch."""

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit by EM from ``n_init`` starts, and keep the likeliest. A weight of 2 counts twice."""
        count, n_init = (
            check_integer(name, getattr(self, name)) for name in ("n_components", "n_init")
        )
        max_iter, tol = check_integer("max_iter", self.max_iter, 0), check_real("tol", self.tol)
        check_option("init_params", self.init_params, starts.METHODS)
        rng, resumes = as_generator(self.random_state), self.warm_start and hasattr(self, "means_")
        work = Workload(self._work_kind, count, n_init * min(max_iter + 1, _USUAL_PASSES))
        with (
            self._fitting(X, sample_weight, work, in_blocks=True) as context,
            progress_bar(self.verbose, "EM", "log-likelihood") as progress,
        ):
            context.require_rows("n_components", count)
            context = context.transformed(self._checked)
            columns = context.survey_columns()
            context = context if columns.each_suits_float32 else context.in_float64()
            family = self._family(context, columns)
            trainer = Trainer(
                family, self._given_weights(context, "priors"), max_iter, tol, progress
            )

            def run() -> tuple[float, Fit, Density]:
                if resumes:
                    fit = trainer.fit(context.rows, *self._resume(context))
                else:
                    fit = trainer.fit(context.rows, self._start(context, columns, trainer, rng))
                # Judged as it will be stored, so that labels_ equals predict(X).
                fields = vars(fit.mixture).values()
                stored = (p if p is None else as_float64(context.to_device(p)) for p in fields)
                density = family.density(Mixture(*stored))
                return operator.truediv(*_total_likelihood(context, density)), fit, density

            runs = (run() for _ in range(1 if resumes else n_init))
            self.lower_bound_, best, density = max(runs, key=lambda run: run[0])
            self._store(context, best.mixture)
            self.labels_ = context.to_output(context.rows.map(soft.likeliest, density.components))
            self.lower_bounds_, self.n_iter_ = best.history, len(best.history)
            self.converged_ = best.converged
        if max_iter and not best.converged:
            warn_unconverged("EM", max_iter)
        return self

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        """``fit(X).labels_``."""
        return self.fit(X, sample_weight=sample_weight).labels_

    def predict(self, X: Any) -> Array:
        """The likeliest component for each row."""
        with self._facing(X) as (context, density):
            return context.to_output(context.rows.map(soft.likeliest, density.components))

    def predict_proba(self, X: Any) -> Array:
        """The (n_samples, n_components) posterior probabilities."""
        with self._facing(X) as (context, density):
            return context.to_output(context.rows.map(soft.shares, density.components))

    def score_samples(self, X: Any) -> Array:
        """The log-likelihood of each row."""
        with self._facing(X) as (context, density):
            return context.to_output(context.rows.map(soft.log_likelihoods, *density))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The mean log-likelihood of a row."""
        likelihood, n_rows = self._total_likelihood(X, sample_weight)
        return likelihood / n_rows

    def bic(self, X: Any, sample_weight: Any = None) -> float:
        """The Bayesian information criterion; lower is better. Weights count as repeated rows."""
        likelihood, n_rows = self._total_likelihood(X, sample_weight)
        return self._n_parameters() * math.log(n_rows) - 2 * likelihood

    def aic(self, X: Any, sample_weight: Any = None) -> float:
        """The Akaike information criterion; lower is better."""
        return -2 * self._total_likelihood(X, sample_weight)[0] + 2 * self._n_parameters()

    def sample(self, n_samples: int = 1) -> tuple[Array, Array]:
        """Random rows from the mixture, ordered by component, and their components."""
        check_is_fitted(self, "means_")
        rng, weights = as_generator(self.random_state), to_host_float64(self.weights_)
        n_samples, n_features = check_integer("n_samples", n_samples), np.shape(self.means_)[1]
        what = f"A sample of {n_samples:,} rows"
        require_memory(8 * n_samples * (n_features + 1), weights, what, "Draw it in batches.")
        counts = rng.multinomial(n_samples, weights / weights.sum())
        labels, draw = np.repeat(np.arange(len(counts)), counts), self._drawing()
        X = np.empty((n_samples, n_features), to_host(as_table(self.means_)).dtype)
        parts = list(row_chunks(X))
        generators = {part.start: np.random.default_rng(rng.integers(2**63)) for part in parts}

        def fill(part: slice) -> None:
            own = labels[part]
            for component, rows in enumerate(
                np.split(X[part], np.searchsorted(own, np.arange(own[0], own[-1]) + 1)), own[0]
            ):
                rows[:] = draw(component, rows, generators[part.start])

        each_chunk(fill, parts, X)
        output_device = Device.of(self.means_)
        return output_device.put(X), output_device.put(labels)

    def _n_parameters(self) -> int:
        free_weights = np.shape(self.means_)[0] - 1 if self.priors is None else 0
        return int(free_weights + self._n_component_parameters())

    def _store(self, context: Context, mixture: Mixture) -> None:
        self.weights_, self.means_ = (
            context.to_output(context.to_device(mixture.weights)),
            context.to_output(context.to_device(mixture.means)),
        )

    def _stored(self, context: Context) -> Mixture:
        """The fitted parameters, which may have been set by hand."""
        means = as_float64(context.device.put(as_table(self.means_, "means_")))
        weights = check_shape("weights_", self.weights_, means.shape[:1])
        if weights.min() < 0:
            raise ValueError(f"weights_ must not be negative, but they are {weights}.")
        return Mixture(context.device.put(weights), means)

    @contextmanager
    def _facing(self, X: Any, sample_weight: Any = None) -> Iterator[tuple[Context, Density]]:
        with self._predict_context(X, "means_", sample_weight) as context:
            context, mixture = context.transformed(self._checked), self._stored(context)
            yield context, self._family(context).density(mixture)

    def _total_likelihood(self, X: Any, sample_weight: Any) -> tuple[float, float]:
        with self._facing(X, sample_weight) as facing:
            return _total_likelihood(*facing)

    @staticmethod
    def _checked(X: Array) -> Array:
        """The same rows, if they suit the kind of component."""
        return X

    def _given_weights(self, context: Context, name: str) -> Array | None:
        if getattr(self, name) is None:
            return None
        weights = check_shape(name, getattr(self, name), (self.n_components,))
        if weights.min() < 0 or abs(weights.sum() - 1) > 1e-6:
            raise ValueError(f"{name} must not be negative and must add up to 1, not {weights}.")
        return context.device.put(weights / weights.sum())

    def _given(self, context: Context) -> dict[str, Array | None]:
        """The fields of a starting `Mixture`, with None for those that the user left open."""
        if self.priors is not None:
            self._refuse_changed("priors, which fix the weights", "weights_init")
        weights = self._given_weights(context, "weights_init" if self.priors is None else "priors")
        means = self.means_init
        if means is not None:
            means = as_float64(context.checked_points(means, "means_init", self.n_components))
        return {"weights": weights, "means": means}

    def _start(
        self, context: Context, columns: Columns, trainer: Trainer, rng: np.random.Generator
    ) -> Mixture:
        fields = self._given(context)
        given = {name: value for name, value in fields.items() if value is not None}
        if len(given) == len(fields):
            return Mixture(**given)
        size = max(
            _LEAST_START_ROWS,
            self.n_components
            * (64 + 4 * context.rows.shape[1] * (trainer.family.squares is SecondMoments.FULL)),
        )
        starter = starts.Starter(
            trainer, broad_sample(context.rows, context.validate(), size, rng), columns.deviations
        )
        blank = self._blank(context, columns, trainer.family)
        if "means" in given:
            return replace(starter.around(context.to_device(given["means"]), blank), **given)
        return replace(self._softened(starter.start(self.init_params, blank, rng)), **given)

    def _softened(self, start: Mixture) -> Mixture:
        """A start from a hard partition, made fit for EM."""
        return start

    def _resume(self, context: Context) -> tuple[Mixture, float]:
        try:
            mixture = self._stored(context)
            check_shape("means_", self.means_, (self.n_components, context.rows.shape[1]))
        except ValueError as error:
            raise ValueError(
                "warm_start needs the same n_components, kind of covariance and number of columns "
                f"as the last fit, but {error} Set warm_start=False."
            ) from error
        history = getattr(self, "lower_bounds_", None)
        return mixture, history[-1] if history else -math.inf


def _total_likelihood(context: Context, density: Density) -> tuple[float, float]:
    """The rows' weighted log-likelihood, and their weight."""
    objective, weight = to_host(
        context.rows.map_reduce(soft.total_objective, density.components)
    ).tolist()
    return -objective - weight * read_scalars(density.base)[0], weight
