"""Every public call on awkward tables, to find the slow corners that the benchmarks miss."""
