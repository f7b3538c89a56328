import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.pipeline import make_pipeline

from gpuclust import KMeans, VDMEncoder, metrics
from gpuclust.preprocessing import groups
from tests.support import pd, pl

TABLE = {
    "colour": ["red", "red", "blue", None, "blue", "red"],
    "size": [1.0, 2, 3, 4, 5, 6],
    "ripe": [True, False] * 3,
}
CLASSES = list("aabbba")


def vdm_distances(frame, nominal, classes, p):
    total = 0
    for name, column in frame.items():
        if name in nominal:
            vectors = (
                pd.crosstab(column, np.array(classes), normalize="index").loc[column].to_numpy()
            )
        else:
            vectors = column.to_numpy()[:, None]
        total += (np.abs(vectors[:, None] - vectors) ** p).sum(axis=2)
    return total ** (1 / p)


@pytest.mark.parametrize("p", [1, 2, 3])
def test_watermelon_distances_are_the_mixed_vdm(public_path, p):
    frame = pd.read_csv(public_path("watermelon3.csv"), index_col=0)
    X = frame.iloc[:, :-1]
    y = frame.iloc[:, -1]
    encoded = VDMEncoder().fit_transform(X, y)
    assert_allclose(
        cdist(encoded, encoded, "minkowski", p=p), vdm_distances(X, X.columns[:6], y, p)
    )


def test_penguins_cluster_by_species_without_classes(public_path):
    frame = pd.read_csv(public_path("penguins.csv")).dropna(subset="body_mass_g")
    X = frame.drop(columns=["species", "year", "sex"])
    pipeline = make_pipeline(VDMEncoder(standardize=True), KMeans(3, random_state=0))
    assert metrics.adjusted_rand_score(frame["species"], pipeline.fit_predict(X)) > 0.75


@pytest.mark.parametrize(
    "form",
    [
        pd.DataFrame,
        pl.DataFrame,
        lambda table: pd.DataFrame(table).convert_dtypes(),
        lambda table: pd.DataFrame(table).astype({"colour": "category"}),
        lambda table: pl.DataFrame(table).cast({"colour": pl.Categorical}),
        lambda table: list(zip(*table.values(), strict=True)),
    ],
)
def test_every_kind_of_table_gives_the_same_numbers(form):
    encoder = VDMEncoder().fit(form(TABLE), CLASSES)
    assert encoder.categories_ == [["blue", "red", None], [False, True]]
    want = [
        [1, 0, 1, 1 / 3, 2 / 3],
        [1, 0, 2, 2 / 3, 1 / 3],
        [0, 1, 3, 1 / 3, 2 / 3],
        [0, 1, 4, 2 / 3, 1 / 3],
    ]
    assert_allclose(encoder.transform(form(TABLE))[:4], want)


def test_names_unseen_categories_and_missing_numbers():
    encoder = VDMEncoder().set_output(transform="pandas").fit(pd.DataFrame(TABLE), list("aabbbb"))
    new = encoder.transform(pd.DataFrame({"colour": ["green"], "size": [None], "ripe": [None]}))
    assert list(new) == ["colour_a", "colour_b", "size", "ripe_a", "ripe_b"]
    assert_allclose(new.iloc[0], [1 / 3, 2 / 3, np.nan, 1 / 3, 2 / 3])


@pytest.mark.parametrize("nominal", [["colour", "size"], [0, -2], [True, True, False]])
def test_choosing_the_nominal_columns(nominal):
    assert_array_equal(VDMEncoder(nominal).fit(pd.DataFrame(TABLE)).nominal_, [True, True, False])


def test_a_failed_fit_changes_nothing():
    encoder = VDMEncoder().fit(pd.DataFrame(TABLE), CLASSES)
    before = dict(vars(encoder))
    with pytest.raises(ValueError, match="continuous"):
        encoder.fit([["a"], ["b"]], [0.5, 1.5])
    assert vars(encoder).keys() == before.keys()
    assert all(getattr(encoder, name) is value for name, value in before.items())


def test_a_new_fit_forgets_the_column_names():
    encoder = VDMEncoder().fit(pd.DataFrame(TABLE), CLASSES)
    assert list(encoder.feature_names_in_) == list(TABLE)
    encoder.fit([["a"], ["b"]], [0, 1])
    assert encoder.n_features_in_ == 1
    assert not hasattr(encoder, "feature_names_in_")


@pytest.mark.parametrize("kernels", ["fused", "portable"])
def test_kernels_include_those_that_chose_the_number_of_groups(monkeypatch, kernels):
    class FirstFitReports(KMeans):
        def fit(self, X):
            super().fit(X)
            self.kernels_ = next(reports, "portable")
            return self

    reports = iter([kernels])
    monkeypatch.setattr(groups, "KMeans", FirstFitReports)
    monkeypatch.setattr(groups, "mean_silhouette", lambda clusters: 0.0)
    assert VDMEncoder().fit(pd.DataFrame(TABLE)).kernels_ == kernels


def test_bad_input():
    frame = pd.DataFrame(TABLE)
    with pytest.raises(ValueError, match="'shape'"):
        VDMEncoder(["shape"]).fit(frame)
    with pytest.raises(ValueError, match="'colour' is not nominal"):
        VDMEncoder([]).fit(frame)
    with pytest.raises(ValueError, match="continuous"):
        VDMEncoder().fit(frame, np.linspace(0, 1, 6))
    with pytest.raises(ValueError, match="times"):
        VDMEncoder().fit(frame.assign(day=pd.Timestamp(0)))


@pytest.mark.parametrize(
    ("options", "y", "message"),
    [
        ({"n_groups": 3}, CLASSES, "the 2 classes of y"),
        ({"n_groups": "many"}, CLASSES, "n_groups"),
        ({"n_groups": 7}, None, "only 6 distinct rows"),
        ({"standardize": "no"}, CLASSES, "standardize"),
        ({"random_state": -1}, CLASSES, "random_state"),
        ({"nominal": 0}, None, "nominal, if not a list"),
    ],
)
def test_no_parameter_is_ignored(options, y, message):
    with pytest.raises(ValueError, match=message):
        VDMEncoder(**options).fit(pd.DataFrame(TABLE), y)


@pytest.mark.parametrize("n_filled", [1, 70])
@pytest.mark.parametrize("fills", [[-9999], [1e20], [np.finfo("f4").min], [-9999, 9999], [1e300]])
def test_fill_values_set_no_scale_and_do_not_hide_the_groups(fills, n_filled):
    rng = np.random.default_rng(0)
    group = np.arange(200) % 2
    frame = pd.DataFrame(rng.normal(size=(200, 3)) + 9 * group[:, None], columns=list("xyz"))
    frame["kind"] = np.where(group, rng.choice(["a", "b"], 200), "c")
    filled = np.repeat(fills, n_filled)
    frame.loc[: len(filled) - 1, "x"] = filled
    encoder = VDMEncoder(standardize=True, n_groups=2).fit(frame)
    rest = frame["x"].to_numpy()[len(filled) :]
    assert_allclose([encoder.offsets_[0], encoder.scales_[0]], [rest.mean(), rest.std()])
    a, b, c = encoder.encodings_[0]
    assert_array_equal([a, b], [1 - c, 1 - c])
    assert np.isfinite(VDMEncoder().fit_transform(frame)).all()


def test_rare_flags_far_clusters_and_long_tails_are_no_fill_values():
    rng = np.random.default_rng(0)
    is_rare = np.arange(500) < 3
    table = np.c_[is_rare, 1e4 * is_rare + rng.random(500), rng.lognormal(0, 2, 500)]
    assert_allclose(VDMEncoder(standardize=True).fit(table).scales_, table.std(axis=0))


@pytest.mark.parametrize(("fitted", "given"), [("ns", "us"), ("s", "ns"), ("D", "ms"), ("us", "D")])
@pytest.mark.parametrize("kind", ["M8", "m8"])
def test_times_are_the_same_categories_in_any_unit(kind, fitted, given):
    days = np.array([[1], [2], ["NaT"], [3]], object).astype(f"{kind}[D]")
    encoder = VDMEncoder([0]).fit(days[:3].astype(f"{kind}[{fitted}]"), list("abc"))
    assert_allclose(encoder.transform(days.astype(f"{kind}[{given}]")), [*np.eye(3), [1 / 3] * 3])
