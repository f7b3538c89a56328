"""Every public class, method and function has full numpydoc, with an example that runs."""

import doctest
import inspect
import re
from importlib import import_module

import matplotlib.pyplot as plt
import pytest

import gpuclust
from gpuclust import metrics, plot


def public_callables():
    """Yield each by its name. A method that several estimators inherit comes once."""
    for module in (gpuclust, metrics, plot):
        for name in module.__all__:
            value = getattr(module, name)
            if inspect.isfunction(value):
                yield f"{module.__name__}.{name}", value
            elif inspect.isclass(value) and not issubclass(value, Exception):
                yield name, value
                for own_name, member in inspect.getmembers(value, inspect.isfunction):
                    method = inspect.unwrap(member)
                    if method.__module__.startswith("gpuclust") and not own_name.startswith("_"):
                        yield method.__qualname__, method


PUBLIC = dict(public_callables())


def section(docstring, title):
    found = re.search(rf"^{title}\n-+\n(.*?)(?=^\w[\w ]*\n---|\Z)", docstring, re.S | re.M)
    return found[1] if found else ""


@pytest.mark.parametrize("name", PUBLIC)
def test_the_parameters_and_the_result_are_described(name):
    docstring, signature = inspect.getdoc(PUBLIC[name]), inspect.signature(PUBLIC[name])
    entries = re.findall(r"^([\w*][\w, *]*)", section(docstring, "Parameters"), re.M)
    described = {word.strip(" *") for entry in entries for word in entry.split(",")}
    assert described == signature.parameters.keys() - {"self"}
    if inspect.isfunction(PUBLIC[name]) and signature.return_annotation is not None:
        assert section(docstring, "Returns") or section(docstring, "Yields")


@pytest.mark.parametrize("name", PUBLIC)
def test_the_example_runs(name, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    examples = doctest.DocTestParser().get_doctest(inspect.getdoc(PUBLIC[name]), {}, name, None, 0)
    n_failed, n_run = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(examples)
    plt.close("all")
    assert n_run
    assert not n_failed


@pytest.mark.parametrize(
    ("module", "names"),
    [
        ("cluster", "KMeans MiniBatchKMeans AgglomerativeClustering SpectralClustering"),
        ("cluster.hierarchy", "linkage"),
        ("cluster", "DBSCAN HDBSCAN"),
        ("neighbors", "kneighbors_graph"),
        ("mixture", "GaussianMixture"),
        ("decomposition", "PCA"),
    ],
)
def test_names_are_where_scikit_learn_and_scipy_keep_them(module, names):
    for name in names.split():
        assert getattr(import_module(f"gpuclust.{module}"), name) is getattr(gpuclust, name)
