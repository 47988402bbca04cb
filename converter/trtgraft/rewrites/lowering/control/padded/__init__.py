"""Run a loop whose sizes change between iterations on tensors of fixed capacity, with lengths.

TensorRT needs every shape in a loop's body to be the same for all iterations. So each tensor whose
size varies becomes a `Padded` one, and each operator that reads it learns to ignore the padding.
"""
