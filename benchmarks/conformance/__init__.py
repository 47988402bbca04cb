"""ONNX's own node tests, as the outside measure of what converts and is right."""
