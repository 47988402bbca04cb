"""Read, check and write ONNX files and their weights."""
