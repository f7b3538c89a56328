import re
from pathlib import Path

import pytest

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
