"""Fermiac beside its peers. `python -m benchmarks --help` lists the suites; docs/benchmark.md has the method."""
