"""What every plugin shares: fields, compilation, launches and the TensorRT adapter."""
