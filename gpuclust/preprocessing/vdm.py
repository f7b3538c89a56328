"""The value difference metric (Stanfill and Waltz, 1986), as an encoding.

Two categories are as far apart as the distributions of groups among their rows:
VDM_p(a, b) = sum_i |P(i | a) - P(i | b)|^p. So once each category is replaced by its vector
P(. | category), the mixed VDM distance is the ordinary Minkowski distance, for every p.
"""

from collections.abc import Iterable
from numbers import Integral
from typing import Annotated, Any, Self

import numpy as np
from sklearn.base import TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from gpuclust._backend import BACKENDS, Array, Device, require_memory
from gpuclust._core.estimator import Estimator
from gpuclust._core.validation import Seed, as_generator, check_integer, check_option
from gpuclust._ops.duplicates import distinct_rows
from gpuclust.cluster.kmeans.estimator import KMeans
from gpuclust.metrics.labels import encode
from gpuclust.model_selection.sweeping import sweep
from gpuclust.preprocessing.mixed_table import Column, ordinary_values, read_columns

_MOST_GROUPS = 8
_SWEPT_ROWS = 2000
_MOST_INDICATORS = 64  # for one column, so that a column of names cannot make an n x n table


class VDMEncoder(TransformerMixin, Estimator):
    """Turn a table of nominal and continuous columns into numbers that any estimator can use.

    Each nominal column becomes one column for each group, holding P(group | category). Missing
    values are a category of their own. A category that ``fit`` did not see gets the groups'
    overall shares. Continuous columns pass through, missing values included.

    Parameters
    ----------
    nominal : "auto", or list of column names, positions or flags
        "auto" takes the text, categorical and boolean columns.
    n_groups : int or "auto", default="auto"
        Without ``y``, the groups are the clusters of k-means on the one-hot and standardised
        columns. "auto" takes the count from 2 to 8 with the best silhouette. With ``y``, a count
        must be that of its classes.
    standardize : bool, default=False
        Give continuous columns mean 0 and variance 1. Nominal ones span at most 0 to 1, so set it
        unless the continuous ones are on that scale already. Fill values, such as -9999, are left
        out of the mean and the variance.
    random_state : int, Generator, RandomState or None, default=0
    backend : {"auto", "numpy", "cupy"}, default="auto"
        For the first clustering.

    Attributes
    ----------
    groups_ : array of shape (n_groups,)
    group_shares_ : array of shape (n_groups,)
    nominal_ : array of shape (n_features,)
        Flags the nominal columns.
    categories_, encodings_ : list
        For each nominal column, its categories, and their (n_categories, n_groups) vectors.
    offsets_, scales_ : array
        For each continuous column, what is subtracted and what then divides it.
    """

    nominal_: Annotated[Array, "n_features"]
    groups_: Annotated[Array, "n_groups"]
    group_shares_: Annotated[Array, "n_groups"]
    categories_: list[Array]
    encodings_: list[Array]
    offsets_: Annotated[Array, "n_numeric"]
    scales_: Annotated[Array, "n_numeric"]

    def __init__(
        self,
        nominal: Any = "auto",
        *,
        n_groups: int | str = "auto",
        standardize: bool = False,
        random_state: Seed = 0,
        backend: str = "auto",
    ) -> None:
        self.nominal = nominal
        self.n_groups = n_groups
        self.standardize = standardize
        self.random_state = random_state
        self.backend = backend

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn each category's vector, with the classes ``y`` as groups if they are given."""
        return self._learn(X, read_columns(X), y)

    def transform(self, X: Any) -> Array:
        """Float64 columns, in the order of the ones that they come from."""
        check_is_fitted(self, "encodings_")
        return self._encoded(X, read_columns(X))

    def fit_transform(self, X: Any, y: Any = None) -> Array:
        """`fit` and then `transform`, with the categories looked up only once."""
        columns = read_columns(X)
        return self._learn(X, columns, y)._encoded(X, columns)

    def _learn(self, X: Any, columns: list[Column], y: Any) -> Self:
        check_option("backend", self.backend, BACKENDS)
        if not isinstance(self.standardize, bool | np.bool_):
            raise ValueError(f"standardize must be True or False, not {self.standardize!r}.")
        n_groups = None if self.n_groups == "auto" else check_integer("n_groups", self.n_groups)
        rng = as_generator(self.random_state)
        nominal, n_rows = self._nominal_flags(columns), len(columns[0].values)
        coded = [column.categories for column, flag in zip(columns, nominal, strict=True) if flag]
        numbers = [
            column.numbers() for column, flag in zip(columns, nominal, strict=True) if not flag
        ]
        scalings = [
            _mean_and_deviation(ordinary_values(values)) if self.standardize else (0.0, 1.0)
            for values in numbers
        ]

        self.backend_, self.kernels_ = "numpy", "portable"
        has_classes = bool(coded) and y is not None
        if not coded:
            y = np.zeros(n_rows, int)
        elif y is None:
            standard = [_standard_scores(values) for values in numbers]
            indicators = [flags for _, codes in coded for flags in _indicators(codes)]
            rows = np.stack(standard + indicators, axis=1, dtype=np.float32)
            y = self._first_clustering(rows, n_groups, rng)
        groups = encode(y, "y", n_rows)
        if groups.names.dtype.kind == "f" and np.any(groups.names % 1):
            raise ValueError("y must hold classes, but it is continuous. Bin it, or leave it out.")
        if has_classes and n_groups not in (None, len(groups.names)):
            raise ValueError(
                f"n_groups={n_groups}, but the groups are the {len(groups.names)} classes of y. "
                'Leave y out, or set n_groups="auto".'
            )
        cells = len(groups.names) * max((len(names) for names, _ in coded), default=0)
        require_memory(
            16 * cells, groups.codes, "Counting each category in each class", "Merge classes."
        )

        validate_data(self, X, skip_check_array=True)
        self.n_features_in_, self.nominal_ = len(columns), nominal
        self.groups_, self.group_shares_ = groups.names, groups.sizes / n_rows
        self.categories_ = [names for names, _ in coded]
        self.encodings_ = [
            _conditional_shares(codes, groups.codes, len(groups.names)) for _, codes in coded
        ]
        self.offsets_, self.scales_ = np.reshape(scalings, (-1, 2)).T
        return self

    def _encoded(self, X: Any, columns: list[Column]) -> Array:
        validate_data(self, X, reset=False, skip_check_array=True)
        width = np.where(self.nominal_, len(self.groups_), 1).sum()
        size = 16 * width * len(columns[0].values)
        require_memory(size, self.nominal_, "The encoded table", "Transform the rows in batches.")
        encodings = zip(self.categories_, self.encodings_, strict=True)
        scalings = zip(self.offsets_, self.scales_, strict=True)
        parts = []
        for column, is_nominal in zip(columns, self.nominal_, strict=True):
            if is_nominal:
                known, vectors = next(encodings)
                names, codes = column.in_unit_of(known[0]).categories
                places = {name: place for place, name in enumerate(known)}
                vectors = np.vstack([vectors, self.group_shares_])
                parts.append(vectors[[places.get(name, -1) for name in names]][codes])
            else:
                offset, scale = next(scalings)
                parts.append((column.numbers() - offset) / scale)
        return Device.of(X).put(np.column_stack(parts))

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """A nominal column's outputs are named ``column_group``."""
        check_is_fitted(self, "encodings_")
        known = getattr(self, "feature_names_in_", None)
        names = known if input_features is None else input_features
        names = [f"x{j}" for j in range(self.n_features_in_)] if names is None else list(names)
        if len(names) != self.n_features_in_:
            raise ValueError(f"input_features should have length equal to {self.n_features_in_}.")
        if known is not None and names != list(known):
            raise ValueError("input_features is not equal to feature_names_in_.")
        suffixes = {True: [f"_{group}" for group in self.groups_], False: [""]}
        pairs = zip(names, self.nominal_.tolist(), strict=True)
        return np.array([f"{name}{end}" for name, flag in pairs for end in suffixes[flag]], object)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def _nominal_flags(self, columns: list[Column]) -> Array:
        if isinstance(self.nominal, str) or not isinstance(self.nominal, Iterable):
            check_option("nominal, if not a list,", self.nominal, ["auto"])
            return np.array([not column.is_numeric for column in columns])
        chosen = list(self.nominal)
        if len(chosen) == len(columns) and np.asarray(chosen).dtype == bool:
            return np.array(chosen)
        flags, names = np.zeros(len(columns), bool), [column.name for column in columns]
        for key in chosen:
            is_position = isinstance(key, Integral) and -len(names) <= int(key) < len(names)
            if isinstance(key, bool | np.bool_) or not (is_position or key in names):
                raise ValueError(f"nominal has {key!r}, but the columns of X are {names}.")
            flags[key if is_position else names.index(key)] = True
        return flags

    def _first_clustering(self, X: Array, n_groups: int | None, rng: np.random.Generator) -> Array:
        sample = X[rng.permutation(len(X))[:_SWEPT_ROWS]]
        most = min(len(np.unique(sample, axis=0)), len(sample) - 1, _MOST_GROUPS)
        model = KMeans(n_groups or max(most, 1), random_state=rng, backend="numpy")
        if n_groups is None and most > 2:
            model.set_params(n_clusters=sweep(model, sample, range(2, most + 1)).best_k_)
        elif n_groups and n_groups > most and n_groups > (n_distinct := len(distinct_rows(X).rows)):
            raise ValueError(f"X has only {n_distinct} distinct rows, but n_groups={n_groups}.")
        model.set_params(backend=self.backend).fit(X)
        self.backend_, self.kernels_ = model.backend_, model.kernels_
        return model.labels_


def _mean_and_deviation(values: Array) -> tuple[float, float]:
    return (values.mean(), np.std(values - values[0]) or 1.0) if len(values) else (0.0, 1.0)


def _standard_scores(values: Array) -> Array:
    """For the first clustering, to which a fill value is as good as a missing one: both score 0."""
    ordinary = ordinary_values(values)
    mean, deviation = _mean_and_deviation(ordinary)
    is_known = (values >= ordinary.min(initial=np.inf)) & (values <= ordinary.max(initial=-np.inf))
    return (np.where(is_known, values, mean) - mean) / deviation


def _indicators(codes: Array) -> list[Array]:
    commonest = np.argsort(-np.bincount(codes), kind="stable")[:_MOST_INDICATORS]
    return [codes == code for code in commonest]


def _conditional_shares(codes: Array, groups: Array, n_groups: int) -> Array:
    counts = np.bincount(codes * n_groups + groups, minlength=(codes.max() + 1) * n_groups)
    counts = counts.reshape(-1, n_groups)
    return counts / counts.sum(axis=1, keepdims=True)
