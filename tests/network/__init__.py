"""Faults and CURVE, between real processes."""
