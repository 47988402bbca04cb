"""Make a model of its own from part of a graph."""
