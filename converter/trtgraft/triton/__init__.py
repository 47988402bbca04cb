"""A model repository for Triton Inference Server, made from an engine's manifest."""
