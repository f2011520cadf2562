"""Benchmarks and evidence, run from a checkout."""
