"""Other libraries' mixtures and fuzzy c-means."""

from functools import partial
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.mixture import GaussianMixture

from benchmarks.peers.peer import Call, Peer
from gpuclust.cli._bench.families import Problem
from gpuclust.cli._bench.families.mixtures import em_options
from gpuclust.mixture.covariances import KINDS


def _sklearn_em(kind: str, problem: Problem) -> Call:
    return partial(GaussianMixture(**em_options(problem, kind)).fit, problem.X)


def _sklearn_default(problem: Problem) -> Call:
    return partial(GaussianMixture(problem.k, random_state=0).fit, problem.X)


def _sklearn_method(method: str, problem: Problem) -> Call:
    model = GaussianMixture(problem.k)
    for name in ("weights_", "means_", "precisions_cholesky_", "n_features_in_"):
        setattr(model, name, getattr(problem.extra, name))
    return partial(getattr(model, method), problem.X)


def _stepmix(problem: Problem) -> Call:
    """It takes no given start."""
    from stepmix.stepmix import StepMix

    options = {"max_iter": problem.iterations, "abs_tol": 0, "progress_bar": 0, "random_state": 0}
    return partial(StepMix(problem.k, measurement="bernoulli", **options).fit, problem.X)


def _fuzzy_c_means(problem: Problem) -> Call:
    """It takes no given start."""
    from fcmeans import FCM

    def call() -> Any:
        model = FCM(n_clusters=problem.k, max_iter=problem.iterations, error=1e-9, random_state=0)
        model.fit(problem.X)
        return model.centers

    return call


def _scikit_fuzzy(problem: Problem) -> Call:
    from skfuzzy import cmeans

    odds = 1 / np.maximum(cdist(problem.start, problem.X, "sqeuclidean"), 1e-100)
    start = odds / odds.sum(axis=0)
    # It does one iteration fewer than it is told to.
    return lambda: cmeans(problem.X.T, problem.k, 2, 0, problem.iterations + 1, init=start)[0]


PEERS = {
    **{
        f"em-{kind}": [Peer("scikit-learn", "sklearn", partial(_sklearn_em, kind))]
        for kind in KINDS
    },
    "em-bernoulli": [Peer("StepMix", "stepmix", _stepmix)],
    "gmm": [Peer("scikit-learn", "sklearn", _sklearn_default)],
    "gmm-predict-proba": [
        Peer("scikit-learn", "sklearn", partial(_sklearn_method, "predict_proba"))
    ],
    "gmm-score-samples": [
        Peer("scikit-learn", "sklearn", partial(_sklearn_method, "score_samples"))
    ],
    "fuzzy": [
        Peer("fuzzy-c-means", "fcmeans", _fuzzy_c_means),
        Peer("scikit-fuzzy", "skfuzzy", _scikit_fuzzy),
    ],
}
