"""If and Loop in the forms that TensorRT builds, and sequences as tensors."""
