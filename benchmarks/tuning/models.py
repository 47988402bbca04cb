"""Full-size architectures with seeded random weights, and the sizes at which they are timed."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from benchmarks.zoo.export import Positional
from benchmarks.zoo.parts import Call, hf, lively, picks, plain
from trtgraft.core.shapes import Profile, ShapeRange

Tensors = dict[str, torch.Tensor]


@dataclass(frozen=True)
class Subject:
    """A model, and the inputs that are timed. Those are the opt shapes, and also the largest."""

    module: nn.Module
    feeds: Tensors
    axes: dict[str, dict[int, str]]  # By input, the names of its dynamic axes.
    least: dict[str, int]  # By the name of an axis.
    options: dict[str, Any] = field(default_factory=dict)  # For `tune`.
    traced: Tensors = field(default_factory=dict)  # These replace feeds in an export.

    @property
    def dims(self) -> dict[str, tuple[int, int, int]]:
        return {
            label: (self.least[label], *[self.feeds[name].shape[axis]] * 2)
            for name, labels in self.axes.items()
            for axis, label in labels.items()
        }

    @property
    def profile(self) -> Profile:
        def span(name: str) -> ShapeRange:
            shape, labels = tuple(self.feeds[name].shape), self.axes[name]
            low = tuple(self.least[labels[a]] if a in labels else n for a, n in enumerate(shape))
            return ShapeRange(low, shape, shape)

        return {name: span(name) for name in self.axes}

    def on(self, device: str, dtype: torch.dtype) -> tuple[nn.Module, list[torch.Tensor]]:
        """Return a copy of the module that takes a list of tensors, and that list."""
        module = Positional(deepcopy(self.module), [*self.feeds]).eval().to(device, dtype)
        typed = (x.to(dtype) if x.is_floating_point() else x for x in self.feeds.values())
        return module, [x.to(device) for x in typed]

    def export(self, path: Path, device: str) -> Path:
        module, tensors = replace(self, feeds=self.feeds | self.traced).on(device, torch.float32)
        how = {"dynamo": False, "opset_version": 20, "dynamic_axes": self.axes}
        with torch.no_grad():
            torch.onnx.export(module, (tensors,), str(path), input_names=[*self.feeds], **how)
        return path


def _images(module: nn.Module, batch: int, side: int = 224) -> Subject:
    feeds = {"pixel_values": torch.randn(batch, 3, side, side)}
    return Subject(module, feeds, {"pixel_values": {0: "batch"}}, {"batch": 1})


def _texts(module: nn.Module, batch: int, tokens: int) -> Subject:
    lengths = torch.randint(tokens // 4, tokens + 1, (batch, 1))
    feeds = {
        "input_ids": torch.randint(0, 30000, (batch, tokens)),
        "attention_mask": (torch.arange(tokens) < lengths).long(),
    }
    axes = {name: {0: "batch", 1: "tokens"} for name in feeds}
    return Subject(module, feeds, axes, {"batch": 1, "tokens": 8})


def bert() -> Subject:
    return _texts(picks(hf("BertModel", "BertConfig"), "last_hidden_state"), 16, 256)


def vit() -> Subject:
    return _images(picks(hf("ViTForImageClassification", "ViTConfig"), "logits"), 32)


def resnet() -> Subject:
    model = hf("ResNetForImageClassification", "ResNetConfig", num_labels=1000)
    return _images(picks(model, "logits"), 32)


def llama() -> Subject:
    """One step of a decoder, for 8 rows that each have 1023 positions cached."""
    from transformers import DynamicCache

    def step(model, input_ids, attention_mask, **past):
        cache, tensors = DynamicCache(), iter(past.values())
        for layer, pair in enumerate(zip(tensors, tensors, strict=True)):
            cache.update(*pair, layer)
        out = model(input_ids, attention_mask, past_key_values=cache, use_cache=True)
        return out.logits, *(x for each in cache.layers for x in (each.keys, each.values))

    sizes = {"vocab_size": 8000, "hidden_size": 1024, "intermediate_size": 2816}
    sizes |= {"num_hidden_layers": 8, "num_attention_heads": 16, "num_key_value_heads": 4}
    past = {f"past_{index}": torch.randn(8, 4, 1023, 64) for index in range(16)}
    feeds = {
        "input_ids": torch.randint(0, 8000, (8, 1)),
        "attention_mask": torch.ones(8, 1024, dtype=torch.int64),
    }
    axes = {"input_ids": {1: "tokens"}, "attention_mask": {1: "total"}}
    axes |= {name: {2: "past"} for name in past}
    # A trace of one token would have no causal mask, and so could take no prompt.
    traced = {name: torch.cat([x, x[:, :1]], 1) for name, x in feeds.items()}
    options = {"kv_cache": 1024, "dims": {"tokens": (1, 32, 32)}}
    module = Call(hf("LlamaForCausalLM", "LlamaConfig", **sizes), step)
    return Subject(
        module, feeds | past, axes, {"tokens": 1, "total": 3, "past": 2}, options, traced
    )


def detr() -> Subject:
    from transformers import ResNetConfig

    backbone = ResNetConfig(out_features=["stage4"])
    model = hf("DetrForObjectDetection", "DetrConfig", backbone_config=backbone, num_labels=91)
    return _images(picks(lively(model), "logits", "pred_boxes"), 2, 800)


def whisper() -> Subject:
    """The encoder of Whisper-base, on clips of 30 seconds."""
    sizes = {"d_model": 512, "encoder_layers": 6, "encoder_attention_heads": 8}
    sizes |= {"encoder_ffn_dim": 2048, "decoder_layers": 0}
    module = picks(hf("WhisperModel", "WhisperConfig", **sizes).encoder, "last_hidden_state")
    feeds = {"input_features": torch.randn(2, 80, 3000)}
    return Subject(module, feeds, {"input_features": {0: "batch"}}, {"batch": 1})


def hifigan() -> Subject:
    module = plain(lively(hf("SpeechT5HifiGan", "SpeechT5HifiGanConfig")))
    feeds = {"spectrogram": torch.randn(1, 400, 80)}
    return Subject(module, feeds, {"spectrogram": {1: "frames"}}, {"frames": 16})


def gpt2() -> Subject:
    return _texts(picks(hf("GPT2LMHeadModel", "GPT2Config", use_cache=False), "logits"), 2, 256)


def convnext() -> Subject:
    # The default scale of each block, 1e-6, would hide the blocks from the validation.
    sizes = {"num_labels": 1000, "layer_scale_init_value": 0.5}
    model = hf("ConvNextForImageClassification", "ConvNextConfig", **sizes)
    return _images(picks(model, "logits"), 32)


def mobilenet() -> Subject:
    import torchvision

    return _images(plain(lively(torchvision.models.mobilenet_v2())), 32)


_MAKERS = (bert, vit, resnet, llama, detr, whisper, hifigan, gpt2, convnext, mobilenet)
MODELS: dict[str, Callable[[], Subject]] = {maker.__name__: maker for maker in _MAKERS}


def subject(name: str) -> Subject:
    torch.manual_seed(0)
    return MODELS[name]()
