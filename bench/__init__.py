"""The benchmark: ``python -m bench``. docs/benchmark.md gives its method."""
