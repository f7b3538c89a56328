"""The interface that all mixture estimators share. Their updates are in `em` and in each family."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Annotated, Any, NamedTuple, Self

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
from gpuclust._core.estimator import Estimator
from gpuclust._core.iteration import Loop, Progress, Result, iterate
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
from gpuclust._data import soft_assignment
from gpuclust._data.survey import Columns, broad_sample
from gpuclust._ops.chunked import each_chunk
from gpuclust._ops.soft_sums import SecondMoments
from gpuclust.mixture import starts
from gpuclust.mixture.em import EM, Density, EMState, Family, Mixture

# These change results. A start needs some dozens of rows of each component, and for a full
# covariance a few more for each column.
_MIN_START_ROWS, _START_ROWS_PER_COMPONENT, _START_ROWS_PER_COLUMN = 8192, 64, 4
_WEIGHTS_ROUNDING = 1e-6  # how far given weights may be from adding up to 1

# This changes only the choice of backend.
_USUAL_PASSES = 20

# Called as ``draw(component, scratch, rng)``, it returns host rows in the shape of the scratch.
Sampler = Callable[[int, Array, np.random.Generator], Array]


class _Run(NamedTuple):
    """The end of one run, evaluated in the dtype in which it will be stored."""

    em_state: EMState
    density: Density
    log_likelihood: float


class BaseMixture(DensityMixin, Estimator, ABC):
    """A mixture of one `Family` of components, fitted by EM."""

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

    weights_: Annotated[Array, "n_components"]
    means_: Annotated[Array, "n_components, n_features"]
    labels_: Annotated[Array, "n_samples"]
    lower_bound_: float
    lower_bounds_: list[float]
    converged_: bool
    n_iter_: int

    @abstractmethod
    def _family(self, context: Context, columns: Columns | None = None) -> Family:
        """Return the kind of component. A fit passes its survey of the ``columns``."""

    @abstractmethod
    def _default_mixture(self, context: Context, columns: Columns) -> Mixture:
        """Return components that each cover all of the data."""

    @abstractmethod
    def _n_component_parameters(self) -> int:
        """Return the number of free parameters apart from the weights."""

    @abstractmethod
    def _sampler(self) -> Sampler:
        """Return a function that draws from one fitted component."""

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit by EM from ``n_init`` starts, and keep the likeliest result.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows, in memory, in a ``.npy`` file or in a Dask array.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), optional
            A weight of 2 counts a row twice.

        Returns
        -------
        self
            The fitted estimator.

        Examples
        --------
        >>> from gpuclust import GaussianMixture
        >>> GaussianMixture().fit([[0], [4]], sample_weight=[3, 1]).means_
        array([[1.]])
        """
        n_components = check_integer("n_components", self.n_components)
        n_init = check_integer("n_init", self.n_init)
        max_iter = check_integer("max_iter", self.max_iter, minimum=0)
        tol = check_real("tol", self.tol)
        check_option("init_params", self.init_params, starts.METHODS)
        rng = as_generator(self.random_state)
        resumes = self.warm_start and hasattr(self, "means_")

        loop = Loop("EM", "log-likelihood", self.verbose, max_iter, 1 if resumes else n_init)
        work = Workload(self._work_kind, n_components, n_init * min(max_iter + 1, _USUAL_PASSES))
        with self._fit_context(X, sample_weight, work, in_blocks=True) as context:
            context.require_rows("n_components", n_components)
            context = context.transformed(self._checked_rows)
            columns = context.survey_columns()
            context = context.in_safe_dtype(per_column=True)
            family = self._family(context, columns)
            em = EM(context.rows, family, tol, self._given_weights(context, "priors"))

            def run(progress: Progress) -> Result[_Run]:
                start = (
                    self._resumed(context) if resumes else self._start(context, columns, em, rng)
                )
                result = iterate(em, start, max_iter, progress)
                return Result(
                    _evaluate(context, family, result.state), result.n_iter, result.converged
                )

            result = loop.best_run(run, loss=lambda run: -run.log_likelihood)
            best = result.state
            self._set_fitted(
                context,
                **self._parameters(context, best.em_state.mixture),
                labels_=context.rows.map(soft_assignment.labels, best.density.components),
                lower_bound_=best.log_likelihood,
                lower_bounds_=list(best.em_state.log_likelihoods[1:]),
                converged_=result.converged,
                n_iter_=result.n_iter,
            )
        return self

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        """Fit, and return ``labels_``.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows, as for `fit`.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), optional
            A weight of 2 counts a row twice.

        Returns
        -------
        array of shape (n_samples,)
            The likeliest component for each row.

        Examples
        --------
        >>> from gpuclust import GaussianMixture
        >>> GaussianMixture(2, means_init=[[0], [9]]).fit_predict([[0], [1], [8], [9]]).tolist()
        [0, 0, 1, 1]
        """
        return self.fit(X, sample_weight=sample_weight).labels_

    def predict(self, X: Any) -> Array:
        """Give each row to its likeliest component.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows to label.

        Returns
        -------
        array of shape (n_samples,)
            The index of the component of largest responsibility.

        Examples
        --------
        >>> from gpuclust import GaussianMixture
        >>> model = GaussianMixture(2, means_init=[[0], [9]]).fit([[0], [1], [8], [9]])
        >>> model.predict([[7]]).tolist()
        [1]
        """
        with self._rows_and_density(X) as (context, density):
            return context.to_output(context.rows.map(soft_assignment.labels, density.components))

    def predict_proba(self, X: Any) -> Array:
        """Compute each component's responsibility for each row.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows to divide among the components.

        Returns
        -------
        array of shape (n_samples, n_components)
            The posterior probabilities. Those of a row add up to 1.

        Examples
        --------
        >>> from gpuclust import GaussianMixture
        >>> model = GaussianMixture(2, means_init=[[0], [9]]).fit([[0], [1], [8], [9]])
        >>> model.predict_proba([[4.5]]).round(3)
        array([[0.5, 0.5]])
        """
        with self._rows_and_density(X) as (context, density):
            table = context.rows.map(soft_assignment.memberships, density.components)
            return context.to_output(table)

    def score_samples(self, X: Any) -> Array:
        """Compute the log-likelihood of each row.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows to score.

        Returns
        -------
        array of shape (n_samples,)
            The logarithm of the mixture's density at each row.

        Examples
        --------
        >>> from gpuclust import GaussianMixture
        >>> GaussianMixture().fit([[-1], [1]]).score_samples([[0], [2]]).round(2)
        array([-0.92, -2.92])
        """
        with self._rows_and_density(X) as (context, density):
            return context.to_output(context.rows.map(soft_assignment.log_likelihoods, *density))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Compute the mean log-likelihood of a row.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows to score.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), optional
            A weight of 2 counts a row twice.

        Returns
        -------
        float
            The weighted mean of `score_samples`.

        Examples
        --------
        >>> from gpuclust import GaussianMixture
        >>> round(GaussianMixture().fit([[-1], [1]]).score([[0], [2]]), 2)
        -1.92
        """
        log_likelihood, total_weight = self._total_log_likelihood(X, sample_weight)
        return log_likelihood / total_weight

    def bic(self, X: Any, sample_weight: Any = None) -> float:
        """Compute the Bayesian information criterion, for which lower is better.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows that the model was fitted on.
        sample_weight : array-like of shape (n_samples,), optional
            Weights count as repeated rows.

        Returns
        -------
        float
            The number of free parameters times log(n_samples), less twice the log-likelihood.

        References
        ----------
        Schwarz, "Estimating the dimension of a model", Annals of Statistics, 1978.

        Examples
        --------
        >>> from gpuclust import GaussianMixture
        >>> X = [[-1], [1]]
        >>> round(GaussianMixture().fit(X).bic(X), 2)
        7.06
        """
        log_likelihood, total_weight = self._total_log_likelihood(X, sample_weight)
        return self._n_parameters() * math.log(total_weight) - 2 * log_likelihood

    def aic(self, X: Any, sample_weight: Any = None) -> float:
        """Compute the Akaike information criterion, for which lower is better.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows that the model was fitted on.
        sample_weight : array-like of shape (n_samples,), optional
            Weights count as repeated rows.

        Returns
        -------
        float
            Twice the number of free parameters, less twice the log-likelihood.

        References
        ----------
        Akaike, "A new look at the statistical model identification", IEEE Transactions on
        Automatic Control, 1974.

        Examples
        --------
        >>> from gpuclust import GaussianMixture
        >>> X = [[-1], [1]]
        >>> round(GaussianMixture().fit(X).aic(X), 2)
        9.68
        """
        log_likelihood, _ = self._total_log_likelihood(X, sample_weight)
        return -2 * log_likelihood + 2 * self._n_parameters()

    def sample(self, n_samples: int = 1) -> tuple[Array, Array]:
        """Draw random rows from the mixture.

        Parameters
        ----------
        n_samples : int, default=1
            How many rows to draw.

        Returns
        -------
        X : array of shape (n_samples, n_features)
            The rows, ordered by component.
        labels : array of shape (n_samples,)
            The component of each.

        Examples
        --------
        >>> from gpuclust import GaussianMixture
        >>> X, labels = GaussianMixture(random_state=0).fit([[0, 1], [2, 5], [4, 2]]).sample(5)
        >>> X.shape
        (5, 2)
        """
        check_is_fitted(self, "means_")
        n_samples = check_integer("n_samples", n_samples)
        means, weights = to_host(as_table(self.means_)), to_host_float64(self.weights_)
        what = f"A sample of {n_samples:,} rows"
        require_memory(8 * n_samples * (means.shape[1] + 1), means, what, "Draw it in batches.")

        rng, draw = as_generator(self.random_state), self._sampler()
        counts = rng.multinomial(n_samples, weights / weights.sum())
        labels = np.repeat(np.arange(len(counts)), counts)
        X = np.empty((n_samples, means.shape[1]), means.dtype)
        parts = list(row_chunks(X))
        # Each chunk has its own generator, so that the thread count does not change the rows.
        generators = {part.start: np.random.default_rng(rng.integers(2**63)) for part in parts}

        def fill(part: slice) -> None:
            first, last = labels[part][[0, -1]]
            boundaries = np.searchsorted(labels[part], np.arange(first, last) + 1)
            for component, rows in enumerate(np.split(X[part], boundaries), first):
                rows[:] = draw(component, rows, generators[part.start])

        each_chunk(fill, parts, X)
        device = Device.of(self.means_)
        return device.put(X), device.put(labels)

    @property
    def _work_kind(self) -> Kind:
        return "diagonal"

    @staticmethod
    def _checked_rows(X: Array) -> Array:
        """Return the same rows, or raise if they do not suit the kind of component."""
        return X

    def _n_parameters(self) -> int:
        n_free_weights = np.shape(self.means_)[0] - 1 if self.priors is None else 0
        return int(n_free_weights + self._n_component_parameters())

    def _parameters(self, context: Context, mixture: Mixture) -> dict[str, Array]:
        """Return the fitted attributes that hold a mixture."""
        return {
            "weights_": context.to_device(mixture.weights),
            "means_": context.to_device(mixture.means),
        }

    def _fitted_mixture(self, context: Context) -> Mixture:
        """Return the checked mixture in the fitted attributes, which may have been set by hand."""
        means = as_float64(context.device.put(as_table(self.means_, "means_")))
        weights = check_shape("weights_", self.weights_, means.shape[:1])
        if weights.min() < 0 or not weights.any():
            raise ValueError(f"weights_ must not be negative or all 0, but they are {weights}.")
        if abs(weights.sum() - 1) > _WEIGHTS_ROUNDING:  # as after removing a component
            weights = weights / weights.sum()
        return Mixture(context.device.put(weights), means)

    @contextmanager
    def _rows_and_density(
        self, X: Any, sample_weight: Any = None
    ) -> Iterator[tuple[Context, Density]]:
        with self._predict_context(X, "means_", sample_weight) as context:
            context = context.transformed(self._checked_rows)
            yield context, self._family(context).density(self._fitted_mixture(context))

    def _total_log_likelihood(self, X: Any, sample_weight: Any) -> tuple[float, float]:
        with self._rows_and_density(X, sample_weight) as (context, density):
            return _total_log_likelihood(context, density)

    def _given_weights(self, context: Context, name: str) -> Array | None:
        if getattr(self, name) is None:
            return None
        weights = check_shape(name, getattr(self, name), (self.n_components,))
        if weights.min() < 0 or abs(weights.sum() - 1) > _WEIGHTS_ROUNDING:
            raise ValueError(f"{name} must not be negative and must add up to 1, not {weights}.")
        return context.device.put(weights / weights.sum())

    def _given_fields(self, context: Context) -> dict[str, Array | None]:
        """Return the fields of a starting `Mixture`, with None for those the user left open."""
        if self.priors is not None:
            self._refuse_changed("priors, which fix the weights", "weights_init")
        weights = self._given_weights(context, "weights_init" if self.priors is None else "priors")
        means = self.means_init
        if means is not None:
            means = as_float64(context.checked_points(means, "means_init", self.n_components))
        return {"weights": weights, "means": means}

    def _start(
        self, context: Context, columns: Columns, em: EM, rng: np.random.Generator
    ) -> EMState:
        """Return the user's start, with whatever it leaves open taken from a sample of the rows."""
        fields = self._given_fields(context)
        given = {name: value for name, value in fields.items() if value is not None}
        if len(given) == len(fields):
            return EMState(Mixture(**given))
        rows_per_component = _START_ROWS_PER_COMPONENT
        if em.family.second_moments is SecondMoments.FULL:
            rows_per_component += _START_ROWS_PER_COLUMN * context.n_features
        size = max(_MIN_START_ROWS, self.n_components * rows_per_component)
        sample = broad_sample(context.rows, context.validate(), size, rng)
        default = self._default_mixture(context, columns)
        starter = starts.Starter(em, sample, columns.deviations, default)
        if "means" in given:
            mixture = starter.around(context.to_device(given["means"]))
        else:
            mixture = self._softened(starter.start(self.init_params, rng))
        return EMState(replace(mixture, **given))

    def _softened(self, start: Mixture) -> Mixture:
        """Return a start from a hard partition, made fit for EM."""
        return start

    def _resumed(self, context: Context) -> EMState:
        """Return the state in which the last fit ended."""
        try:
            mixture = self._fitted_mixture(context)
            check_shape("means_", self.means_, (self.n_components, context.n_features))
        except ValueError as error:
            raise ValueError(
                "warm_start needs the same n_components, kind of covariance and number of columns "
                f"as the last fit, but {error} Set warm_start=False."
            ) from error
        history = getattr(self, "lower_bounds_", None)
        return EMState(mixture, (history[-1],)) if history else EMState(mixture)


def _evaluate(context: Context, family: Family, state: EMState) -> _Run:
    """Score a mixture as it will be stored, so that ``labels_`` equals ``predict(X)``."""
    stored = {
        name: as_float64(context.to_device(array))
        for name, array in vars(state.mixture).items()
        if array is not None
    }
    density = family.density(Mixture(**stored))
    log_likelihood, total_weight = _total_log_likelihood(context, density)
    return _Run(state, density, log_likelihood / total_weight)


def _total_log_likelihood(context: Context, density: Density) -> tuple[float, float]:
    """Return the weighted sum of the rows' log-likelihoods, and the sum of their weights."""
    totals = context.rows.map_reduce(soft_assignment.objective_and_weight, density.components)
    cost, total_weight = to_host(totals).tolist()
    return -cost - total_weight * read_scalars(density.base_cost)[0], total_weight
