"""Jobs run in a child process, so that a crash or a hang in TensorRT is an error like any other."""
