"""Rewrite If and Loop into forms that TensorRT builds, and sequences into tensors."""
