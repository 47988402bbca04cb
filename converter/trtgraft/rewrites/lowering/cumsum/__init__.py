"""Cumulative sums, in the form that is fastest for their shape."""
