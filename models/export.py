"""Export real architectures with seeded random weights: python models/export.py out [NAME ...]

Needs torch and transformers, and downloads nothing.
"""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers

Axes = dict[str, dict[int, str]]


class Exported(torch.nn.Module):
    """Positional tensors in, the named outputs out."""

    def __init__(self, model: Any, inputs: list[str], outputs: list[str]) -> None:
        super().__init__()
        self.model, self.inputs, self.outputs = model, inputs, outputs

    def forward(self, *tensors: torch.Tensor) -> Any:
        result = self.model(**dict(zip(self.inputs, tensors, strict=True)))
        return result if torch.is_tensor(result) else tuple(result[name] for name in self.outputs)


def roberta() -> tuple[Any, dict[str, torch.Tensor], list[str], Axes]:
    config = transformers.RobertaConfig(max_position_embeddings=514, attn_implementation="eager")
    mask = torch.ones(2, 16, dtype=torch.int64)
    mask[1, 9:] = 0
    inputs = {"input_ids": torch.randint(2, 1000, (2, 16)), "attention_mask": mask}
    axes = {name: {0: "batch", 1: "sequence"} for name in inputs}
    return transformers.RobertaModel(config), inputs, ["last_hidden_state", "pooler_output"], axes


def detr() -> tuple[Any, dict[str, torch.Tensor], list[str], Axes]:
    backbone = transformers.ResNetConfig(out_features=["stage4"])
    config = transformers.DetrConfig(
        backbone_config=backbone, num_labels=91, attn_implementation="eager"
    )
    model = transformers.DetrForObjectDetection(config)
    keep_variance(model, gain=1.0)
    inputs = {
        "pixel_values": torch.randn(2, 3, 256, 320),
        "pixel_mask": torch.ones(2, 256, 320, dtype=torch.int64),
    }
    axes = {
        "pixel_values": {0: "batch", 2: "height", 3: "width"},
        "pixel_mask": {0: "batch", 1: "height", 2: "width"},
    }
    return model, inputs, ["logits", "pred_boxes", "encoder_last_hidden_state"], axes


def hifigan() -> tuple[Any, dict[str, torch.Tensor], list[str], Axes]:
    model = transformers.SpeechT5HifiGan(transformers.SpeechT5HifiGanConfig(normalize_before=False))
    keep_variance(model, gain=0.8)
    inputs = {"spectrogram": torch.randn(2, 32, 80)}
    return model, inputs, ["waveform"], {"spectrogram": {0: "batch", 1: "frames"}}


def resnet50() -> tuple[Any, dict[str, torch.Tensor], list[str], Axes]:
    model = transformers.ResNetForImageClassification(transformers.ResNetConfig(num_labels=1000))
    keep_variance(model, gain=1.0)
    inputs = {"pixel_values": torch.randn(2, 3, 224, 224)}
    return model, inputs, ["logits"], {"pixel_values": {0: "batch"}}


def gpt2() -> tuple[Any, dict[str, torch.Tensor], list[str], Axes]:
    config = transformers.GPT2Config(use_cache=False, attn_implementation="eager")
    mask = torch.ones(2, 16, dtype=torch.int64)
    mask[1, 9:] = 0
    inputs = {"input_ids": torch.randint(2, 1000, (2, 16)), "attention_mask": mask}
    axes = {name: {0: "batch", 1: "sequence"} for name in inputs}
    return transformers.GPT2LMHeadModel(config), inputs, ["logits"], axes


def keep_variance(model: Any, gain: float) -> None:
    """With the stock initialisation the signal dies out, and any engine would match."""
    for layer in model.modules():
        if isinstance(layer, torch.nn.Linear):
            torch.nn.init.normal_(layer.weight, std=gain * layer.in_features**-0.5)
        if isinstance(layer, torch.nn.Conv1d | torch.nn.Conv2d | torch.nn.ConvTranspose1d):
            fan_in = layer.in_channels * layer.weight[0, 0].numel()
            fan_in /= layer.stride[0] if layer.transposed else 1
            torch.nn.init.normal_(layer.weight, std=gain * fan_in**-0.5)


MODELS: dict[str, Callable[[], Any]] = {
    model.__name__: model for model in (roberta, detr, hifigan, resnet50, gpt2)
}


def export(name: str, folder: Path) -> None:
    torch.manual_seed(0)
    model, inputs, outputs, axes = MODELS[name]()
    folder.mkdir(parents=True, exist_ok=True)
    with torch.no_grad():
        torch.onnx.export(
            Exported(model, list(inputs), outputs).eval(),
            tuple(inputs.values()),
            str(folder / f"{name}.onnx"),
            input_names=list(inputs),
            output_names=outputs,
            dynamic_axes=axes,
            opset_version=17,
            dynamo=False,
        )


if __name__ == "__main__":
    for chosen in sys.argv[2:] or MODELS:
        export(chosen, Path(sys.argv[1]))
