"""Export one architecture with its inputs: python -m benchmarks.zoo.export OUT/NAME.EXPORTER

The folder gets model.onnx, samples/, unseen.npz and, last of all, expected.npz, which holds ONNX
Runtime's outputs for the unseen input. With no folder, the architectures are listed.
"""

import sys
from pathlib import Path

import numpy as np
import onnxruntime as ort
import torch

from benchmarks.zoo.architectures import ZOO

SIZES, TRACED, UNSEEN = 4, 1, 2


class Positional(torch.nn.Module):
    """Gives a model that takes named tensors a list of them, as both exporters can."""

    def __init__(self, model: torch.nn.Module, names: list[str]) -> None:
        super().__init__()
        self.model, self.names = model, names

    def forward(self, tensors):
        return self.model(**dict(zip(self.names, tensors, strict=True)))


def dynamic_axes(sets: list[dict[str, torch.Tensor]]) -> dict[str, dict[int, str]]:
    """Name the axes whose size varies. Axes that always have the same size share a name."""
    axes, labels = {}, {}
    for name in sets[0]:
        sizes = enumerate(zip(*(feeds[name].shape for feeds in sets), strict=True))
        axes[name] = {a: labels.setdefault(s, f"d{len(labels)}") for a, s in sizes if len({*s}) > 1}
    return axes


def export(folder: Path) -> None:
    name, exporter = folder.name.split(".")
    torch.manual_seed(0)
    model, make_feeds = ZOO[name]()
    sets = [make_feeds(size) for size in range(SIZES)]
    axes, path = dynamic_axes(sets), folder / "model.onnx"
    how = {"dynamo": False, "opset_version": 17, "dynamic_axes": axes}
    if exporter == "dynamo":
        shapes = (list(axes.values()),) if any(axes.values()) else None
        how = {"dynamo": True, "dynamic_shapes": shapes}
    (folder / "samples").mkdir(parents=True, exist_ok=True)
    with torch.no_grad():
        module, example = Positional(model, [*axes]).eval(), list(sets[TRACED].values())
        torch.onnx.export(module, (example,), str(path), input_names=[*axes], **how)
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    session = ort.InferenceSession(path, options)
    results = []
    for size, feeds in enumerate(sets):
        arrays = {each.name: feeds[each.name].numpy() for each in session.get_inputs()}
        results.append(session.run(None, arrays))
        np.savez(folder / ("unseen.npz" if size == UNSEEN else f"samples/{size}.npz"), **arrays)
    names = [each.name for each in session.get_outputs()]
    np.savez(folder / "expected.npz", **dict(zip(names, results[UNSEEN], strict=True)))


if __name__ == "__main__":
    if sys.argv[1:]:
        export(Path(sys.argv[1]))
    else:
        print(*ZOO)
