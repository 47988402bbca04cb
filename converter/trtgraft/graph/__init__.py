"""Load, walk, infer, edit and save ONNX graphs."""
