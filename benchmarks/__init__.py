"""Fermiac beside its peers. docs/benchmark.md has the commands and the method."""
