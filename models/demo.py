"""Write the demo model: python models/demo.py out/demo.onnx"""

import sys
from pathlib import Path

import onnx


def demo_model() -> onnx.ModelProto:
    return onnx.parser.parse_model(Path(__file__).with_suffix(".onnxtxt").read_text())


if __name__ == "__main__":
    path = Path(sys.argv[1])
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(demo_model(), path)
