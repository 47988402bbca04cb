"""Graphs that TensorRT's parser accepts, but that it then builds wrongly or not at all."""
