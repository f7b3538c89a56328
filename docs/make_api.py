"""Write api.md from the docstrings: python docs/make_api.py."""

import inspect
from pathlib import Path

import gpuclust
from gpuclust import metrics, plot


def _call(name: str, function: object) -> str:
    assert callable(function)
    signature = inspect.signature(function)
    plain = [
        p.replace(annotation=p.empty) for p in signature.parameters.values() if p.name != "self"
    ]
    return f"{name}{signature.replace(parameters=plain, return_annotation=signature.empty)}"


def _entry(name: str, value: object) -> str:
    if isinstance(value, type) and issubclass(value, Exception):
        return f"### {name}\n\n{value.__doc__}\n"
    text = f"### {name}\n\n```text\n{_call(name, value)}\n\n{inspect.getdoc(value)}\n```\n"
    methods = inspect.getmembers(value, inspect.isfunction) if isinstance(value, type) else []
    lines = [
        f"- `{_call(own, method)}`: {(inspect.getdoc(method) or '').splitlines()[0]}\n"
        for own, method in methods
        if not own.startswith(("_", "set_")) and method.__module__.startswith("gpuclust")
    ]
    return text + "\n" * bool(lines) + "".join(lines)


def reference() -> str:
    sections = {
        gpuclust: [name for name in gpuclust.__all__ if name != "metrics"],
        metrics: metrics.__all__,
        plot: plot.__all__,
    }
    parts = ["# API reference\n\nMade from the docstrings by `python docs/make_api.py`.\n"]
    for module, names in sections.items():
        parts += [
            f"## {module.__name__}\n",
            *(_entry(name, getattr(module, name)) for name in names),
        ]
    return "\n".join(parts)


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(reference(), encoding="utf-8")
