"""The value difference metric (Stanfill and Waltz, 1986), as an encoding.

Two categories are as far apart as the distributions of groups among their samples:
VDM_p(a, b) = sum_i |P(i | a) - P(i | b)|^p. So once each category is replaced by its vector
P(. | category), the mixed VDM distance is the ordinary Minkowski distance, for every p.
"""

from collections.abc import Iterable
from dataclasses import replace
from itertools import compress
from numbers import Integral
from typing import Annotated, Any, Self

import numpy as np
from sklearn.base import TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from gpuclust._backend import Array, Device, Workload, require_memory
from gpuclust._core.estimator import Estimator, OnHost
from gpuclust._core.validation import Seed, as_generator, check_integer, check_option, feature_names
from gpuclust.metrics.labels import Labels, encode
from gpuclust.preprocessing.groups import Grouping, cluster_samples
from gpuclust.preprocessing.mixed_table import (
    Categories,
    Column,
    mean_and_deviation,
    ordinary_values,
    read_columns,
)


class VDMEncoder(TransformerMixin, Estimator):
    """Turn a table of nominal and continuous columns into numbers that any estimator can use.

    Each nominal column becomes one column for each group, holding P(group | category). Missing
    values are a category of their own. A category that `fit` did not see gets P(group).
    Continuous columns pass through, missing values included.

    Parameters
    ----------
    nominal : "auto", or list of str, int or bool, default="auto"
        The nominal columns, as names, positions or a mask. "auto" takes the text, categorical and
        boolean columns.
    n_groups : int or "auto", default="auto"
        Without ``y``, the groups are the clusters of k-means on the one-hot and standardised
        columns. "auto" takes the number from 2 to 8 with the best silhouette. With ``y``, a number
        must be that of its classes.
    standardize : bool, default=False
        Give continuous columns mean 0 and variance 1. Nominal ones span at most 0 to 1, so set it
        unless the continuous ones are on that scale already. Fill values, such as -9999, are left
        out of the mean and the variance.
    random_state : int, Generator, RandomState or None, default=0
        Seeds that k-means.
    backend : {"auto", "numpy", "cupy"}, default="auto"
        Where that k-means runs. The rest runs on the host.

    Attributes
    ----------
    nominal_ : array of shape (n_features,)
        The mask of the nominal columns.
    groups_ : array of shape (n_groups,)
        The classes of ``y``, or the labels of the clusters.
    group_shares_ : array of shape (n_groups,)
        P(group), the fraction of the samples in each group.
    categories_ : list of list
        The categories of each nominal column, with None last if any value was missing.
    encodings_ : list of array of shape (n_categories, n_groups)
        P(group | category) for each nominal column.
    offsets_ : array of shape (n_numeric,)
        What is subtracted from each continuous column.
    scales_ : array of shape (n_numeric,)
        What then divides it.
    backend_ : str
        The backend that ran k-means, or "numpy" if there was no need of it.
    kernels_ : {"fused", "portable"}
        Whether compiled kernels ran in the fit.

    References
    ----------
    C. Stanfill and D. Waltz (1986). Toward memory-based reasoning. Communications of the ACM 29.

    Examples
    --------
    >>> from gpuclust import VDMEncoder
    >>> X = [["red", 150], ["red", 160], ["green", 900]]
    >>> encoder = VDMEncoder().fit(X, ["apple", "pear", "pear"])
    >>> encoder.categories_
    [['green', 'red']]
    >>> encoder.encodings_[0]
    array([[0. , 1. ],
           [0.5, 0.5]])
    """

    nominal_: Annotated[Array, "n_features"]
    groups_: Annotated[Array, "n_groups"]
    group_shares_: Annotated[Array, "n_groups"]
    categories_: list[list[Any]]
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
        """Learn the vector P(group | category) of each category.

        Parameters
        ----------
        X : data frame, array or list of shape (n_samples, n_features)
            The samples, whose columns may be of any type.
        y : array of shape (n_samples,), optional
            Classes to use as the groups. By default the groups are found by k-means.

        Returns
        -------
        VDMEncoder
            This estimator, fitted.

        Examples
        --------
        >>> from gpuclust import VDMEncoder
        >>> VDMEncoder().fit([["red", 150], ["green", 900]], ["apple", "melon"]).nominal_
        array([ True, False])
        """
        self._fit_columns(X, read_columns(X), y)
        return self

    def transform(self, X: Any) -> Array:
        """Replace each category by its vector.

        Parameters
        ----------
        X : data frame, array or list of shape (n_samples, n_features)
            Samples with the columns of the fit.

        Returns
        -------
        array of shape (n_samples, n_features_out)
            Float64 columns, in the order of the ones that they come from.

        Examples
        --------
        >>> from gpuclust import VDMEncoder
        >>> encoder = VDMEncoder().fit([["red"], ["green"]], ["apple", "melon"])
        >>> encoder.transform([["green"], ["blue"]])
        array([[0. , 1. ],
               [0.5, 0.5]])
        """
        check_is_fitted(self, "encodings_")
        return self._transform_columns(X, read_columns(X))

    def fit_transform(self, X: Any, y: Any = None) -> Array:
        """Run `fit` and then `transform`, with the categories looked up only once.

        Parameters
        ----------
        X : data frame, array or list of shape (n_samples, n_features)
            The samples, whose columns may be of any type.
        y : array of shape (n_samples,), optional
            Classes to use as the groups. By default the groups are found by k-means.

        Returns
        -------
        array of shape (n_samples, n_features_out)
            Float64 columns, in the order of the ones that they come from.

        Examples
        --------
        >>> from gpuclust import VDMEncoder
        >>> VDMEncoder().fit_transform([["red", 2], ["green", 9]], ["apple", "melon"])
        array([[1., 0., 2.],
               [0., 1., 9.]])
        """
        columns = read_columns(X)
        self._fit_columns(X, columns, y)
        return self._transform_columns(X, columns)

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Name the columns of `transform`.

        Parameters
        ----------
        input_features : list of str, optional
            The names of the columns of X. By default those of the fit, or "x0", "x1" and so on.

        Returns
        -------
        array of shape (n_features_out,)
            A continuous column keeps its name, and a nominal one gives ``column_group``.

        Examples
        --------
        >>> from gpuclust import VDMEncoder
        >>> encoder = VDMEncoder().fit([["red", 2], ["green", 9]], ["apple", "melon"])
        >>> encoder.get_feature_names_out(["skin", "size"]).tolist()
        ['skin_apple', 'skin_melon', 'size']
        """
        check_is_fitted(self, "encodings_")
        fitted_names = getattr(self, "feature_names_in_", None)
        if input_features is not None:
            names = list(input_features)
        elif fitted_names is not None:
            names = list(fitted_names)
        else:
            names = [f"x{j}" for j in range(self.n_features_in_)]
        if len(names) != self.n_features_in_:
            raise ValueError(f"input_features should have length equal to {self.n_features_in_}.")
        if fitted_names is not None and names != list(fitted_names):
            raise ValueError("input_features is not equal to feature_names_in_.")

        names_out = []
        for name, is_nominal in zip(names, self.nominal_, strict=True):
            if is_nominal:
                names_out += [f"{name}_{group}" for group in self.groups_]
            else:
                names_out.append(str(name))
        return np.array(names_out, object)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.string = True
        return tags

    def _fit_columns(self, X: Any, columns: list[Column], y: Any) -> None:
        """Fit to the columns that have been read from X."""
        if not isinstance(self.standardize, bool | np.bool_):
            raise ValueError(f"standardize must be True or False, not {self.standardize!r}.")
        n_groups = None if self.n_groups == "auto" else check_integer("n_groups", self.n_groups)
        rng = as_generator(self.random_state)
        n_samples = len(columns[0].values)
        is_nominal = _nominal_mask(self.nominal, columns)
        nominal_columns = list(compress(columns, is_nominal))
        numbers = [column.numbers() for column in compress(columns, ~is_nominal)]

        # A context holds only numbers, so one row of zeros stands for the columns.
        stand_in = np.zeros((1, len(columns)))
        work = Workload("centres", 1)
        with self._fit_context(stand_in, None, work, on_host=True, check_values=False) as context:
            if not nominal_columns:
                grouping = Grouping(np.zeros(n_samples, int))
            elif y is None:
                grouping = cluster_samples(nominal_columns, numbers, n_groups, rng, self.backend)
            else:
                grouping = Grouping(y)
            groups = encode(grouping.labels, "y", n_samples)
            if nominal_columns and y is not None:
                _check_classes(groups, n_groups)

            categories = [column.categories for column in nominal_columns]
            offsets, scales = _offsets_and_scales(numbers, self.standardize)
            self._set_fitted(
                replace(context, feature_names=feature_names(X)),
                nominal_=OnHost(is_nominal),
                groups_=OnHost(groups.names),
                group_shares_=OnHost(groups.sizes / n_samples),
                categories_=[column.names for column in categories],
                encodings_=[_group_probabilities(column, groups) for column in categories],
                offsets_=OnHost(offsets),
                scales_=OnHost(scales),
                backend_=grouping.backend,
                kernels_="fused" if grouping.used_fused_kernels else "portable",
            )

    def _transform_columns(self, X: Any, columns: list[Column]) -> Array:
        """Encode the columns that have been read from X, as its kind of array."""
        validate_data(self, X, reset=False, skip_check_array=True)
        n_features_out = np.where(self.nominal_, len(self.groups_), 1).sum()
        n_bytes = 16 * n_features_out * len(columns[0].values)  # the parts, and then the whole
        require_memory(
            n_bytes, self.nominal_, "The encoded table", "Transform the rows in batches."
        )

        encodings = zip(self.categories_, self.encodings_, strict=True)
        scalings = zip(self.offsets_, self.scales_, strict=True)
        parts = []
        for column, is_nominal in zip(columns, self.nominal_, strict=True):
            if is_nominal:
                known, vectors = next(encodings)
                parts.append(_look_up(column, known, vectors, default=self.group_shares_))
            else:
                offset, scale = next(scalings)
                parts.append((column.numbers() - offset) / scale)
        return Device.of(X).put(np.column_stack(parts))


def _group_probabilities(categories: Categories, groups: Labels) -> Array:
    """Return P(group | category), of shape (n_categories, n_groups)."""
    n_groups = len(groups.names)
    n_cells = len(categories.names) * n_groups
    what = "Counting each category in each class"
    require_memory(16 * n_cells, groups.codes, what, "Merge classes.")
    counts: Array = np.bincount(categories.codes * n_groups + groups.codes, minlength=n_cells)
    counts = counts.reshape(-1, n_groups)
    return counts / counts.sum(axis=1, keepdims=True)


def _look_up(column: Column, known: list[Any], vectors: Array, default: Array) -> Array:
    """Return the (n_samples, n_groups) vectors of a column, with ``default`` where not known."""
    names, codes = column.in_unit_of(known[0]).categories
    row_of = {name: row for row, name in enumerate(known)}
    rows = [row_of.get(name, len(known)) for name in names]
    return np.vstack([vectors, default])[rows][codes]


def _offsets_and_scales(numbers: list[Array], standardize: bool) -> tuple[Array, Array]:
    """Return what to subtract from each continuous column, and what then to divide it by."""
    offsets = np.zeros(len(numbers))
    scales = np.ones(len(numbers))
    if standardize:
        for j, values in enumerate(numbers):
            offsets[j], scales[j] = mean_and_deviation(ordinary_values(values))
    return offsets, scales


def _nominal_mask(nominal: Any, columns: list[Column]) -> Array:
    """Return the (n_features,) mask of the columns that the parameter ``nominal`` picks."""
    if isinstance(nominal, str) or not isinstance(nominal, Iterable):
        check_option("nominal, if not a list,", nominal, ["auto"])
        return np.array([not column.is_numeric for column in columns])
    keys = list(nominal)
    n_features = len(columns)
    if len(keys) == n_features and np.asarray(keys).dtype == bool:
        return np.array(keys)

    mask = np.zeros(n_features, bool)
    names = [column.name for column in columns]
    for key in keys:
        is_integer = isinstance(key, Integral) and not isinstance(key, bool)
        if is_integer and -n_features <= key < n_features:
            mask[key] = True
        elif key in names:
            mask[names.index(key)] = True
        else:
            raise ValueError(f"nominal has {key!r}, but the columns of X are {names}.")
    return mask


def _check_classes(classes: Labels, n_groups: int | None) -> None:
    """Raise unless the encoded ``y`` holds classes, and ``n_groups`` of them if that is given."""
    if classes.names.dtype.kind == "f" and np.any(classes.names % 1):
        raise ValueError("y must hold classes, but it is continuous. Bin it, or leave it out.")
    if n_groups not in (None, len(classes.names)):
        raise ValueError(
            f"n_groups={n_groups}, but the groups are the {len(classes.names)} classes of y. "
            'Leave y out, or set n_groups="auto".'
        )
