"""Where the rows live. Methods reach them only through `Rows`, a block at a time."""

from gpuclust._data.rows import Block, ResidentRows, Rows, Sample

__all__ = ["Block", "ResidentRows", "Rows", "Sample"]
