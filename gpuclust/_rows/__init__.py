"""Where the rows live. Methods reach them only through `Rows`, a block at a time."""

from gpuclust._rows.block import Block, Rows, Sample
from gpuclust._rows.resident import ResidentRows

__all__ = ["Block", "ResidentRows", "Rows", "Sample"]
