"""Turning categories into numbers."""

from gpuclust.preprocessing.vdm import VDMEncoder

__all__ = ["VDMEncoder"]
