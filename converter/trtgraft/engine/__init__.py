"""The only code that talks to TensorRT and CUDA."""
