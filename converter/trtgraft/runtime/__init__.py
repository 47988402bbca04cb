"""Load an engine on the GPU, and run or time it."""
