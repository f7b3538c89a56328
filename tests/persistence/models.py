"""One fitted model of each kind. As a script, writes the fixtures of a new format."""

from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl

import gpuclust as g
from gpuclust._persistence import FORMAT_VERSION
from gpuclust._persistence.table_model import TableModel
from gpuclust.cli.prototypes import cluster_prototypes
from gpuclust.cli.tables.table import Table

ROWS = np.arange(24)
X = np.c_[ROWS % 2 * 9 + np.sin(ROWS), np.cos(ROWS), np.sin(3 * ROWS)]
FRAME = pd.DataFrame(X, columns=["a", "b", "c"])
CLASSES = np.array(["even", "odd"])[ROWS % 2]
MIXED = FRAME.assign(kind=[None, "x", "y"] * 8)
TABLE = Table(pl.DataFrame(MIXED.assign(kind=["z", "x", "y"] * 8).to_dict("list")))


def _table_model():
    model = TableModel(("a", "b"), ("kind",), pca=2)
    rows = model.fit_preparation(TABLE, 0, "numpy")[1]
    model.set_clustering(g.AgglomerativeClustering().fit(rows), {0: "even", 1: "odd"})
    model.set_prototypes(*cluster_prototypes(rows, model.estimator_.labels_, 0, "numpy"))
    return model


# For each class, a function that makes a fitted model, and one that uses all of its state.
MODELS = {
    "KMeans": (lambda: g.KMeans(2, init=X[:2]).fit(FRAME), lambda m: m.transform(FRAME)),
    "MiniBatchKMeans": (
        lambda: g.MiniBatchKMeans(2, random_state=0).partial_fit(X),
        lambda m: m.partial_fit(X[:5]).transform(X),
    ),
    "FuzzyCMeans": (
        lambda: g.FuzzyCMeans(2, random_state=np.random.default_rng(0)).fit(X),
        lambda m: m.predict_proba(X),
    ),
    "GaussianMixture": (
        lambda: g.GaussianMixture(2, priors=[0.5, 0.5], warm_start=True, random_state=0).fit(X),
        lambda m: m.fit(X).score_samples(X),
    ),
    "BernoulliMixture": (
        lambda: g.BernoulliMixture(2, random_state=np.random.RandomState(0)).fit(X > 0.5),
        lambda m: m.score_samples(X > 0.5),
    ),
    "ScatterClustering": (
        lambda: g.ScatterClustering(2, random_state=0).fit(X),
        lambda m: m.predict(X),
    ),
    "AgglomerativeClustering": (lambda: g.AgglomerativeClustering().fit(X), lambda m: m.cut(5)),
    "SpectralClustering": (
        lambda: g.SpectralClustering(2, random_state=0).fit(X),
        lambda m: m.affinity_matrix_ @ m.embedding_,
    ),
    "DBSCAN": (lambda: g.DBSCAN(metric="seuclidean").fit(X), lambda m: m.predict(1.2 * X)),
    "HDBSCAN": (
        lambda: g.HDBSCAN(4, store_centers="both").fit(FRAME),
        lambda m: m.membership_vectors(1.2 * FRAME),
    ),
    "CompetitiveLearning": (
        lambda: g.CompetitiveLearning(2, random_state=0).fit(X),
        lambda m: m.predict(X),
    ),
    "SelfOrganizingMap": (lambda: g.SelfOrganizingMap((2, 3)).fit(X), lambda m: m.u_matrix()),
    "LVQ": (
        lambda: g.LVQ(random_state=0).fit(X, CLASSES),
        lambda m: m.partial_fit(X, CLASSES).prototypes_,
    ),
    "PCA": (
        lambda: g.PCA(2, whiten=True).set_output(transform="pandas").fit(X),
        lambda m: m.transform(X).to_numpy(),
    ),
    "VDMEncoder": (lambda: g.VDMEncoder().fit(MIXED, CLASSES), lambda m: m.transform(MIXED)),
    "TableModel": (_table_model, lambda m: m.label(TABLE, "numpy").clusters),
}
FIRST_MODELS = [name for name in MODELS if name not in ("DBSCAN", "HDBSCAN")]  # those of format 1

if __name__ == "__main__":
    folder = Path(__file__).with_name(f"format-{FORMAT_VERSION}")
    folder.mkdir()  # fails if it exists: the fixtures of a released format never change
    answers = {}
    for name, (make, use) in MODELS.items():
        g.save(model := make(), folder / f"{name}.npz")
        answers[name] = use(model)
    np.savez(folder / "answers.npz", **answers)
