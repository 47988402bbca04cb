"""TensorRT itself: its flavours, the GPU, plugin loading and the staged archive."""
