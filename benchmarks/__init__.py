"""Timings of foldwise beside its peers. Run `python -m benchmarks`."""
