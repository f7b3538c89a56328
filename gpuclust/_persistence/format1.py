"""Opening the files of release 0.1.0.

Format 1 stored an estimator as ``[class name, attributes]``, private ones included. Its values are
otherwise those of format 2. Each migration below changes those attributes in place. It renames the
private state, and sets the parameters such that the model behaves as it did in 0.1.0, which
ignored some that are now obeyed or refused.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpuclust._backend import warn
from gpuclust._persistence.estimators import estimator_class, shape_mismatch
from gpuclust._persistence.values import Decoder

Attributes = dict[str, Any]

_RECORD_FIELDS = {
    "Stream": ("running_means_", "counts_", "counts_at_last_check_", "n_samples_since_check_"),
    # The second field has the class of each prototype, as prototype_labels_ does.
    "Codebook": ("running_prototypes_", None, "initial_prototypes_", "max_displacement_"),
}
_SOM_FINAL_SIGMAS = {"gaussian": 0.35, "bubble": 0.9}


class Format1Decoder(Decoder):
    """A decoder that also knows format 1's estimators and records."""

    def decode_tagged(self, tag: str, content: Any) -> Any:
        if tag == "estimator":
            class_name, attributes = content
            return migrate(class_name, self.decode_each(attributes))
        if tag == "record":
            record_name, values = content
            fields = zip(_RECORD_FIELDS[record_name], self.decode(values), strict=True)
            return {name: value for name, value in fields if name}
        return super().decode_tagged(tag, content)


def migrate(class_name: str, attributes: Attributes) -> Any:
    """Build today's estimator from the attributes that 0.1.0 saved."""
    cls = estimator_class(class_name)
    if cls is None or any(hasattr(cls, name) for name in attributes):
        raise ValueError(
            f"{class_name!r} with these attributes is not one of gpuclust's estimators"
        )
    model = cls()
    state = vars(model)
    state.update(attributes)
    if class_name in _MIGRATIONS:
        _MIGRATIONS[class_name](state, cls().get_params())
    # 0.1.0 also saved models whose attributes had been changed by hand, and those must open.
    if mismatch := shape_mismatch(cls, state):
        warn(f"{mismatch}. The model is opened as it was saved.", UserWarning)
    return model


def _reset(state: Attributes, defaults: Attributes, *names: str) -> None:
    """Give these parameters, which had no effect in 0.1.0, their default values."""
    for name in names:
        state[name] = defaults[name]


def _minibatch_kmeans(state: Attributes, defaults: Attributes) -> None:
    if "_stream" in state:
        state.update(state.pop("_stream"))
        state["n_clusters"] = len(state["running_means_"])  # partial_fit ignored a later change


def _lvq(state: Attributes, defaults: Attributes) -> None:
    state.update(state.pop("_book", {}))
    if state["init_labels"] is not None and "classes_" in state:
        _, n_given = np.unique(state["init_labels"], return_counts=True)
        has_every_class = len(n_given) == len(state["classes_"])
        if has_every_class and np.any(n_given != np.ravel(state["prototypes_per_class"])):
            _reset(state, defaults, "prototypes_per_class")


def _self_organizing_map(state: Attributes, defaults: Attributes) -> None:
    if state["algorithm"] == "batch":
        _reset(state, defaults, "learning_rate")
    if state["final_sigma"] is None and state["neighborhood"] in _SOM_FINAL_SIGMAS:
        final_sigma = _SOM_FINAL_SIGMAS[state["neighborhood"]]
        if state["sigma"] is not None:
            final_sigma = min(final_sigma, state["sigma"])
        state["final_sigma"] = final_sigma


def _competitive_learning(state: Attributes, defaults: Attributes) -> None:
    if state["algorithm"] == "batch":
        _reset(state, defaults, "learning_rate", "patience")


def _scatter_clustering(state: Attributes, defaults: Attributes) -> None:
    if state["criterion"] == "trace":
        _reset(state, defaults, "n_init")


def _mixture(state: Attributes, defaults: Attributes) -> None:
    if state["priors"] is not None:
        _reset(state, defaults, "weights_init")


def _spectral_clustering(state: Attributes, defaults: Attributes) -> None:
    _reset(state, defaults, "n_init")
    affinity = state["affinity"]
    if affinity == "auto" and not state["normalize"]:
        affinity = "rbf"
    if affinity != "rbf":
        _reset(state, defaults, "gamma")
    if affinity in ("rbf", "precomputed"):
        _reset(state, defaults, "n_neighbors")
    if state["assign_labels"] != "threshold":
        _reset(state, defaults, "threshold")
    if state["n_clusters"] != "auto":
        _reset(state, defaults, "max_clusters")


def _agglomerative_clustering(state: Attributes, defaults: Attributes) -> None:
    if state["metric"] == "precomputed":
        _reset(state, defaults, "metric_params")


def _vdm_encoder(state: Attributes, defaults: Attributes) -> None:
    if "groups_" in state and state["n_groups"] != len(state["groups_"]):
        _reset(state, defaults, "n_groups")  # the groups were the classes of y


def _table_model(state: Attributes, defaults: Attributes) -> None:
    """Make every training row a prototype, where the method could not predict."""
    if "rows_" in state:
        rows = state.pop("rows_")
        state["prototypes_"] = rows
        state["prototype_labels_"] = None if rows is None else state["estimator_"].labels_


# Each takes the attributes, and today's default parameters.
_MIGRATIONS: dict[str, Callable[[Attributes, Attributes], None]] = {
    "AgglomerativeClustering": _agglomerative_clustering,
    "BernoulliMixture": _mixture,
    "CompetitiveLearning": _competitive_learning,
    "GaussianMixture": _mixture,
    "LVQ": _lvq,
    "MiniBatchKMeans": _minibatch_kmeans,
    "ScatterClustering": _scatter_clustering,
    "SelfOrganizingMap": _self_organizing_map,
    "SpectralClustering": _spectral_clustering,
    "TableModel": _table_model,
    "VDMEncoder": _vdm_encoder,
}
