"""The sizes, wrappers and input makers that the architectures share."""

import torch
from torch import nn

BATCH = (1, 2, 3, 4)
TOKENS = (5, 24, 37, 64)
SIDE = (128, 192, 224, 256)
SAMPLES = (4000, 8000, 11200, 16000)
SMALL = {
    "hidden_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "intermediate_size": 256,
}
SEQ2SEQ = {
    "d_model": 128,
    "encoder_layers": 2,
    "decoder_layers": 2,
    "encoder_attention_heads": 4,
    "decoder_attention_heads": 4,
    "encoder_ffn_dim": 256,
    "decoder_ffn_dim": 256,
}


def hf(model, config, **settings):
    import transformers

    return getattr(transformers, model)(getattr(transformers, config)(**settings))


class Call(nn.Module):
    """`model`, called by `how` with named tensors; gives a flat tuple of tensors."""

    def __init__(self, model, how):
        super().__init__()
        self.model, self.how = model, how

    def forward(self, **feeds):
        return self.how(self.model, **feeds)


def picks(model, *names):
    def how(m, **feeds):
        out = m(**feeds)
        return tuple(out[name] for name in names)

    return Call(model, how)


def plain(model):
    return Call(model, lambda m, **feeds: m(*feeds.values()))


def lively(model):
    """With the stock initialisation a deep convolutional signal dies out."""
    for layer in model.modules():
        if isinstance(layer, nn.Conv1d | nn.Conv2d | nn.Conv3d):
            nn.init.normal_(layer.weight, std=layer.weight[0].numel() ** -0.5)
    return model


def text(k):
    mask = torch.ones(BATCH[k], TOKENS[k], dtype=torch.int64)
    mask[1:, TOKENS[k] * 2 // 3 :] = 0
    return {"input_ids": torch.randint(3, 500, mask.shape), "attention_mask": mask}


def image(side=None, batch=BATCH):
    return lambda k: {
        "pixel_values": torch.randn(batch[k], 3, side or SIDE[k], side or SIDE[k] + 32)
    }


def audio(k):
    return {"input_values": torch.randn(BATCH[k], SAMPLES[k])}


def encoder(model, config, **settings):
    return picks(hf(model, config, vocab_size=500, **SMALL | settings), "last_hidden_state"), text


def with_cache(model, heads, width):
    """A decoder step as Optimum exports it: the mask covers the past and the new tokens."""
    from transformers import DynamicCache

    def step(m, input_ids, attention_mask, **past):
        cache = DynamicCache()
        for i in range(2):
            cache.update(past[f"past_key_{i}"], past[f"past_value_{i}"], i)
        out = m(
            input_ids=input_ids,
            attention_mask=attention_mask,
            past_key_values=cache,
            use_cache=True,
        )
        return out.logits, *(
            t for layer in out.past_key_values.layers for t in (layer.keys, layer.values)
        )

    def feeds(k):
        new, old = (1, 3, 2, 8)[k], TOKENS[k]
        past = {
            f"past_{kind}_{i}": torch.randn(BATCH[k], heads, old, width)
            for i in range(2)
            for kind in ("key", "value")
        }
        return dict(
            input_ids=torch.randint(3, 500, (BATCH[k], new)),
            attention_mask=torch.ones(BATCH[k], old + new, dtype=torch.int64),
            **past,
        )

    return Call(model, step), feeds


def detector(name, *extra, **settings):
    import torchvision

    model = torchvision.models.get_model(
        name, weights=None, weights_backbone=None, num_classes=5, **settings
    )

    def how(m, image):
        found = m([image])[0]
        return tuple(found[key] for key in ("boxes", "scores", "labels", *extra))

    return Call(lively(model), how), lambda k: {"image": torch.rand(3, 256, 320)}


def timm_model(name, side=224):
    import timm

    return plain(lively(timm.create_model(name, num_classes=100))), image(side)
