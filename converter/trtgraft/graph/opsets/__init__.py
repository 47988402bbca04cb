"""ONNX opset versions, and raising a model from one to another."""
