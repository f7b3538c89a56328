"""What every estimator owes its users: scikit-learn's conventions, and clear errors."""

import pickle

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from gpuclust import (
    DBSCAN,
    HDBSCAN,
    LVQ,
    PCA,
    AgglomerativeClustering,
    BernoulliMixture,
    CompetitiveLearning,
    FuzzyCMeans,
    GaussianMixture,
    JobTooLargeError,
    KMeans,
    MiniBatchKMeans,
    ScatterClustering,
    SelfOrganizingMap,
    SpectralClustering,
    VDMEncoder,
)
from tests.support import assert_same_partition, blobs, pd, pl

ESTIMATORS = [
    KMeans(3, random_state=0),
    FuzzyCMeans(3, random_state=0),
    MiniBatchKMeans(3, random_state=0),
    GaussianMixture(3, random_state=0),
    CompetitiveLearning(3, random_state=0),
    ScatterClustering(3, "trace", random_state=0),
    SelfOrganizingMap((3,), random_state=0),
]
X, TRUTH = blobs([[30, 40, 220], [220, 30, 40], [120, 225, 130]], 40, 4)
X = X.round()


def exemptions(estimator):
    if isinstance(estimator, PCA | LVQ | SelfOrganizingMap):
        return {}
    if isinstance(estimator, DBSCAN):
        return {"check_sample_weight_equivalence_on_dense_data": "a row of weight 0 can be core"}
    return {"check_sample_weight_equivalence_on_dense_data": "the start is drawn at random"}


@pytest.fixture(params=ESTIMATORS, ids=repr)
def estimator(request):
    return clone(request.param)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@parametrize_with_checks(
    [
        *ESTIMATORS,
        PCA(),
        LVQ(),
        ScatterClustering(3, n_init=3),
        VDMEncoder(),
        AgglomerativeClustering(),
        SpectralClustering(3),
        DBSCAN(),
        HDBSCAN(),
    ],
    expected_failed_checks=exemptions,
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore::UserWarning")
@parametrize_with_checks([BernoulliMixture(2, random_state=0)], expected_failed_checks=exemptions)
def test_scikit_learn_checks_on_binary_input(estimator, check, monkeypatch):
    """The checks make up real numbers, so one binary digit of each is passed on."""
    checked = BernoulliMixture._checked_rows
    binary = staticmethod(lambda X: checked(np.floor(8 * X + X // 1) % 2))
    monkeypatch.setattr(BernoulliMixture, "_checked_rows", binary)
    check(estimator)


def read_only(X):
    X = X.copy()
    X.flags.writeable = False
    return X


class BareDLPack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


FORMS = {
    "read-only": read_only,
    "fortran": np.asfortranarray,
    "strided": lambda X: np.repeat(np.repeat(X, 2, 0), 3, 1)[::2, ::3],
    "reversed": lambda X: X[::-1].copy()[::-1],
    "big-endian": lambda X: X.astype(">f8"),
    "uint8": lambda X: X.astype(np.uint8),
    "float16": lambda X: X.astype(np.float16),
    "list": np.ndarray.tolist,
    "pandas": lambda X: pd.DataFrame(X),
    "nullable pandas": lambda X: pd.DataFrame(X).astype("Int64"),
    "polars": lambda X: pl.DataFrame(X, orient="row"),
    "dlpack": BareDLPack,
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("copies", [1, 100], ids=["small", "large"])
def test_input_forms(estimator, form, copies):
    original = np.tile(X, (copies, 1))
    data = FORMS[form](original.copy())
    labels = estimator.fit(data).labels_
    assert type(labels) is np.ndarray
    assert_same_partition(labels, np.tile(TRUTH, copies))
    assert_array_equal(estimator.predict(data), labels)
    if isinstance(data, np.ndarray):
        assert_array_equal(data, original)


def test_memmap(estimator, tmp_path):
    np.save(tmp_path / "rows.npy", np.tile(X, (100, 1)))
    estimator.fit(np.load(tmp_path / "rows.npy", mmap_mode="r"))
    assert_same_partition(estimator.labels_, np.tile(TRUTH, 100))


def test_column_names_are_kept_and_checked(estimator):
    frame = pd.DataFrame(X, columns=["r", "g", "b"])
    assert list(estimator.fit(frame).feature_names_in_) == ["r", "g", "b"]
    with pytest.raises(ValueError, match="same order"):
        estimator.predict(frame[["b", "g", "r"]])


def test_pipeline_search_and_pickle():
    pipeline = make_pipeline(StandardScaler(), KMeans(random_state=0))
    search = GridSearchCV(pipeline, {"kmeans__n_clusters": [1, 3]}).fit(X)
    assert_same_partition(pickle.loads(pickle.dumps(search)).predict(X), TRUTH)


def spoilt(value):
    bad = X.copy()
    bad[-1, -1] = value
    return bad


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (spoilt(np.nan), "NaN"),
        (spoilt(-np.inf), "infinity"),
        (X * 1e200, "Change the unit"),
        (X * 1e-200, "Change the unit"),
        (X[:0], "one row|0 sample"),
        (X[:, 0], "2-?D"),
        (X + 1j, "Complex"),
    ],
)
def test_bad_values(backend, estimator, data, message):
    with pytest.raises(ValueError, match=message):
        estimator.fit(backend.put(data))
    with pytest.raises(ValueError, match=message):
        estimator.fit(X).predict(backend.put(data))


@pytest.mark.parametrize(
    ("data", "error", "message"),
    [
        (scipy.sparse.csr_array(X), TypeError, "toarray"),
        (np.ma.masked_greater(X, 200), ValueError, "masked"),
        ([["a", "b"]] * 5, ValueError, "string"),
    ],
)
def test_bad_containers(estimator, data, error, message):
    with pytest.raises(error, match=message):
        estimator.fit(data)


@pytest.mark.parametrize("library", [pd, pl], ids=["pandas", "polars"])
def test_columns_of_text_are_named(estimator, library):
    frame = library.DataFrame({"age": [1, 2, 3], "city": list("xyz"), "paid": [True, False, True]})
    with pytest.raises(ValueError, match=r"not numbers: \['city'\]"):
        estimator.fit(frame)


@pytest.mark.parametrize("init", ["k-means++", "random"])
def test_weights_of_one_are_no_weights(estimator, init):
    noise = np.random.default_rng(0).random((200, 3))
    if type(estimator) in (KMeans, MiniBatchKMeans, FuzzyCMeans, CompetitiveLearning):
        estimator.set_params(init=init)
    plain = estimator.fit(noise).labels_
    assert_array_equal(estimator.fit(noise, sample_weight=np.ones(200)).labels_, plain)


def test_equal_weights_draw_the_same_start():
    noise, model = np.random.default_rng(0).random((200, 3)), KMeans(5, random_state=0)
    assert_array_equal(model.fit_predict(noise), model.fit_predict(noise, sample_weight=2))


@pytest.mark.parametrize(
    ("model", "name"),
    [
        (SelfOrganizingMap(learning_rate=0.1), "learning_rate"),
        (CompetitiveLearning(3, 0.2, "batch"), "learning_rate"),
        (CompetitiveLearning(3, algorithm="batch", patience=5), "patience"),
        (GaussianMixture(2, priors=[0.5, 0.5], weights_init=[0.1, 0.9]), "weights_init"),
        (LVQ(2, init=X[:3], init_labels=[0, 1, 2]), "prototypes_per_class"),
    ],
    ids=lambda value: value if isinstance(value, str) else type(value).__name__,
)
def test_a_parameter_that_would_be_ignored_is_refused(model, name):
    with pytest.raises(ValueError, match=f"{name}=.* has no effect"):
        model.fit(X, TRUTH)


def test_more_starts_for_the_trace_criterion():
    noise = np.random.default_rng(0).random((300, 10))
    model = ScatterClustering(9, "trace", random_state=0)
    assert model.fit(noise).criterion_ > model.set_params(n_init=8).fit(noise).criterion_


@pytest.mark.parametrize(
    "call",
    [
        lambda: SelfOrganizingMap(max_iter=10**13).fit(X),
        lambda: GaussianMixture().fit(X).sample(10**13),
    ],
    ids=["passes", "sample"],
)
def test_a_count_too_large_for_memory_is_refused(call):
    with pytest.raises(JobTooLargeError):
        call()


@pytest.mark.parametrize("kind", [KMeans, MiniBatchKMeans, FuzzyCMeans, GaussianMixture])
def test_more_centres_than_memory_holds_are_refused(kind, monkeypatch):
    monkeypatch.setattr("gpuclust._backend.memory.free_host_bytes", lambda: 10**8)
    with pytest.raises(JobTooLargeError, match="=100,000"):
        kind(100_000, backend="numpy").fit(np.zeros((100_000, 8)))


def test_a_gap_in_a_nullable_column(estimator):
    with pytest.raises(ValueError, match="NaN"):
        estimator.fit(pd.DataFrame({"a": pd.array([1, None, 3, 4], "Int64")}))


@pytest.mark.parametrize("weights", [-1, 0, np.nan, np.inf, [1, 2]])
def test_bad_weights(estimator, weights):
    with pytest.raises(ValueError, match="sample_weight"):
        estimator.fit(X, sample_weight=weights)


@pytest.mark.parametrize(
    "options",
    [
        {"n_clusters": 0},
        {"n_clusters": 2.5},
        {"n_clusters": 121},
        {"init": "best"},
        {"init": X[:2]},
        {"init": spoilt(np.nan)[-3:]},
        {"n_init": 0},
        {"max_iter": 0},
        {"tol": -1},
        {"tol": np.nan},
        {"algorithm": "full"},
        {"metric": "manhattan"},
        {"backend": "torch"},
        {"random_state": "7"},
    ],
    ids=lambda options: next(iter(options)),
)
def test_a_bad_parameter_is_named_and_the_old_fit_survives(options):
    model = KMeans(3).fit(X[:, :2])
    with pytest.raises(ValueError, match=next(iter(options))):
        model.set_params(**options).fit(X)
    assert model.n_features_in_ == model.cluster_centers_.shape[1] == 2


def test_cosine_refuses_zero_rows():
    with pytest.raises(ValueError, match="1 rows of all zeros"):
        KMeans(2, metric="cosine").fit([[1, 0], [0, 0], [0, 1]])


def test_a_table_too_large_is_refused_with_its_size():
    model = KMeans(1).fit([[0.0]])
    model.cluster_centers_ = np.zeros((10**6, 1))
    with pytest.raises(JobTooLargeError, match=r"8,000\.0 GB.*batches"):
        model.transform(np.zeros((10**6, 1)))


def test_progress_bar(estimator, capsys):
    estimator.fit(X)
    assert capsys.readouterr() == ("", "")
    estimator.set_params(verbose=True).fit(X)
    assert "passes" in capsys.readouterr().err


@pytest.mark.parametrize("make_seed", [int, np.random.RandomState, np.random.default_rng])
def test_kinds_of_seed(make_seed):
    noise = np.random.default_rng(0).random((200, 5))
    labels = [KMeans(6, random_state=make_seed(seed)).fit_predict(noise) for seed in (1, 1, 2)]
    assert np.array_equal(labels[0], labels[1])
    assert not np.array_equal(labels[0], labels[2])
