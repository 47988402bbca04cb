"""Rewrite an ONNX graph into one that TensorRT builds rightly. `passes.py` lists every step."""
