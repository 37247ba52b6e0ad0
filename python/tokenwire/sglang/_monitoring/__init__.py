"""A server's counters, as Prometheus metrics."""
