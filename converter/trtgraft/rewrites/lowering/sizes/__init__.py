"""Sizes that are computed from data: find them, and give TensorRT a bound for each."""
