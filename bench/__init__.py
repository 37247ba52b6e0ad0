"""Benchmarks. Each reports ratios between peers that did equal work in the same run."""
