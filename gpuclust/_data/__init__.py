"""Where the rows live. Methods reach them only through `Rows`, a block at a time."""

from gpuclust._data.block import Block, Rows, Sample
from gpuclust._data.resident import ResidentRows

__all__ = ["Block", "ResidentRows", "Rows", "Sample"]
