"""Parse a graph with TensorRT, and build its plan."""
