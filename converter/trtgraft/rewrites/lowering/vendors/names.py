"""The names under which exporters write a plugin's operator."""

# TensorRT finds a plugin by the operator's name alone, so exporters choose the domain freely.
DOMAINS = ("TRT", "trt", "trt.plugins", "tensorrt", "nvidia", "mmcv", "mmdeploy", "custom")


def in_any_domain(*ops: str) -> frozenset[str]:
    return frozenset({*ops, *(f"{domain}.{op}" for domain in DOMAINS for op in ops)})
