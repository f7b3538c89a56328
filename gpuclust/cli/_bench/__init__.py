"""The jobs and the timing code behind ``gpuclust bench`` and ``python -m benchmarks``."""
