import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.support import assert_same_partition

ROOT = Path(__file__).parents[1]
EXAMPLES = {
    page.name: code
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if (code := "\n".join(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.S)))
}


@pytest.mark.filterwarnings("ignore::gpuclust.BackendFallbackWarning")
@pytest.mark.parametrize("page", EXAMPLES)
def test_the_examples_run(page, monkeypatch, tmp_path):
    monkeypatch.delenv("GPUCLUST_STRICT", raising=False)
    monkeypatch.chdir(tmp_path)
    exec(compile(EXAMPLES[page], page, "exec"), {})


def test_the_api_reference_is_current():
    reference = runpy.run_path(ROOT / "docs/make_api.py")["reference"]()
    assert (ROOT / "docs/api.md").read_text("utf-8") == reference, "run python docs/make_api.py"


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for link in re.findall(r"\]\(([\w./-]+)\)", page.read_text("utf-8")):
            assert (page.parent / link).exists(), f"{page.name}: {link}"


def run_example(name, monkeypatch, *args):
    monkeypatch.setattr(sys, "argv", [name, *map(str, args)])
    return runpy.run_path(ROOT / "examples" / name)


def test_colour_example(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    run_example("colours.py", monkeypatch)
    assert len(Image.open("16-colours.png").getcolors()) == 16


def test_penguin_example(monkeypatch, public_path, capsys):
    run_example("penguins.py", monkeypatch, public_path("penguins.csv"))
    assert float(capsys.readouterr().out.split()[-1]) > 0.75


def test_places_example(monkeypatch):
    found = run_example("places.py", monkeypatch)
    for model in (found["places"], found["hierarchy"]):
        busy = model.labels_[:15_000]
        truth = np.repeat(np.arange(4), [3000, 3000, 3000, 6000])
        assert_same_partition(busy[busy >= 0], truth[busy >= 0])
        assert np.mean(busy >= 0) > 0.97
        assert np.mean(model.labels_[15_000:] < 0) > 0.7


@pytest.mark.filterwarnings("ignore")
def test_sentence_example(monkeypatch):
    pytest.importorskip("sentence_transformers")
    labels = run_example("sentences.py", monkeypatch)["best"].labels_
    assert_same_partition(labels, np.arange(9) % 3)
