"""The ``gpuclust`` command. Its subcommands are in `commands`."""

from importlib import import_module
from typing import Any


def __getattr__(name: str) -> Any:
    """Load ``app`` on first use, so that `bench` can be imported without Typer."""
    if name != "app":
        raise AttributeError(f"module 'gpuclust.cli' has no attribute {name!r}")
    return import_module("gpuclust.cli.commands").app
