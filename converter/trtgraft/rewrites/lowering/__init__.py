"""Rewrites of what TensorRT refuses, gets wrong or runs slowly, one family to a folder."""
