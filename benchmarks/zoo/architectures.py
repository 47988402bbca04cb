"""Public architectures, small and with seeded random weights, as users export them.

Each entry gives (module, feeds). `feeds(k)` makes the inputs at size k: 0, 1 and 3 are the samples,
and 2 lies between them and is never shown to the converter.
"""

import torch
from torch import nn

from benchmarks.zoo.parts import (
    BATCH,
    SAMPLES,
    SEQ2SEQ,
    SIDE,
    SMALL,
    TOKENS,
    Call,
    audio,
    detector,
    encoder,
    hf,
    image,
    lively,
    picks,
    plain,
    text,
    timm_model,
    with_cache,
)

ZOO = {}


def entry(function):
    ZOO[function.__name__] = function
    return function


@entry
def bert():
    return encoder("BertModel", "BertConfig")


@entry
def deberta():
    return encoder(
        "DebertaV2Model",
        "DebertaV2Config",
        relative_attention=True,
        pos_att_type=["p2c", "c2p"],
        position_buckets=32,
    )


@entry
def modernbert():
    return encoder("ModernBertModel", "ModernBertConfig", pad_token_id=0, local_attention=16)


@entry
def t5():
    model = hf(
        "T5ForConditionalGeneration",
        "T5Config",
        vocab_size=500,
        d_model=128,
        d_kv=32,
        d_ff=256,
        num_layers=2,
        num_heads=4,
        use_cache=False,
    )
    return (
        picks(model, "logits"),
        lambda k: (
            text(k) | {"decoder_input_ids": torch.randint(3, 500, (BATCH[k], (1, 7, 9, 20)[k]))}
        ),
    )


@entry
def llama_cache():
    return with_cache(
        hf("LlamaForCausalLM", "LlamaConfig", vocab_size=500, num_key_value_heads=2, **SMALL), 2, 32
    )


@entry
def gpt2_cache():
    return with_cache(
        hf("GPT2LMHeadModel", "GPT2Config", vocab_size=500, n_embd=128, n_layer=2, n_head=4), 4, 32
    )


@entry
def bloom():
    return picks(
        hf(
            "BloomForCausalLM",
            "BloomConfig",
            vocab_size=500,
            hidden_size=128,
            n_layer=2,
            n_head=4,
            use_cache=False,
        ),
        "logits",
    ), text


@entry
def mixtral():
    model = hf(
        "MixtralForCausalLM",
        "MixtralConfig",
        vocab_size=500,
        num_key_value_heads=2,
        num_local_experts=4,
        use_cache=False,
        **SMALL,
    )
    return picks(model, "logits"), text


@entry
def swin():
    return picks(
        hf("SwinModel", "SwinConfig", embed_dim=32, depths=[2, 2], num_heads=[2, 4]),
        "last_hidden_state",
    ), image(224)


@entry
def dinov2():
    return picks(
        hf("Dinov2Model", "Dinov2Config", patch_size=16, **SMALL), "last_hidden_state"
    ), image()


@entry
def segformer():
    return picks(
        hf(
            "SegformerForSemanticSegmentation",
            "SegformerConfig",
            depths=[1, 1, 1, 1],
            num_labels=20,
        ),
        "logits",
    ), image()


@entry
def clip():
    model = hf(
        "CLIPModel",
        "CLIPConfig",
        text_config=SMALL | {"vocab_size": 500, "eos_token_id": 2},
        vision_config=SMALL,
    )
    return picks(
        model, "logits_per_image", "text_embeds", "image_embeds"
    ), lambda k: text(k) | image(224)(k)


@entry
def rt_detr():
    import transformers

    backbone = transformers.RTDetrResNetConfig(
        depths=[1, 1, 1, 1],
        hidden_sizes=[32, 64, 128, 256],
        layer_type="basic",
        embedding_size=32,
        out_indices=[2, 3, 4],
    )
    model = hf(
        "RTDetrForObjectDetection",
        "RTDetrConfig",
        backbone_config=backbone,
        encoder_in_channels=[64, 128, 256],
        decoder_layers=2,
        num_queries=50,
        num_labels=10,
    )
    return picks(lively(model), "logits", "pred_boxes"), image(256)


@entry
def sam_decoder():
    model = hf(
        "SamModel",
        "SamConfig",
        vision_config={"num_hidden_layers": 1, "hidden_size": 96, "global_attn_indexes": [0]},
    )

    def feeds(k):
        return {
            "image_embeddings": torch.randn(1, 256, 64, 64),
            "input_points": torch.rand(1, 1, BATCH[k], 2) * 1000,
            "input_labels": torch.ones(1, 1, BATCH[k], dtype=torch.int64),
        }

    return picks(model, "iou_scores", "pred_masks"), feeds


@entry
def whisper():
    model = hf(
        "WhisperForConditionalGeneration",
        "WhisperConfig",
        vocab_size=500,
        max_source_positions=200,
        pad_token_id=0,
        bos_token_id=1,
        eos_token_id=2,
        decoder_start_token_id=1,
        use_cache=False,
        **SEQ2SEQ,
    )
    return picks(model, "logits"), lambda k: {
        "input_features": torch.randn(BATCH[k], 80, 400),
        "decoder_input_ids": text(k)["input_ids"],
    }


@entry
def wav2vec2():
    return picks(
        hf("Wav2Vec2ForCTC", "Wav2Vec2Config", conv_dim=[64] * 7, **SMALL), "logits"
    ), audio


@entry
def encodec():
    model = hf("EncodecModel", "EncodecConfig", num_filters=8, hidden_size=32)
    return Call(model, lambda m, x: m.decoder(m.encoder(x))), lambda k: {
        "x": torch.randn(BATCH[k], 1, SAMPLES[k])
    }


@entry
def vits():
    model = hf(
        "VitsModel",
        "VitsConfig",
        num_hidden_layers=2,
        upsample_initial_channel=64,
        prior_encoder_num_flows=2,
    )
    return picks(lively(model), "waveform"), lambda k: {
        "input_ids": torch.randint(1, 38, (1, TOKENS[k]))
    }


@entry
def conformer():
    import torchaudio

    model = torchaudio.models.Conformer(80, 4, 128, 2, 15)

    def feeds(k):
        return {
            "x": torch.randn(BATCH[k], TOKENS[k], 80),
            "lengths": text(k)["attention_mask"].sum(1),
        }

    return Call(model, lambda m, x, lengths: m(x, lengths)[0]), feeds


@entry
def faster_rcnn():
    return detector(
        "fasterrcnn_mobilenet_v3_large_320_fpn", box_score_thresh=0.0, box_detections_per_img=20
    )


@entry
def mask_rcnn():
    return detector(
        "maskrcnn_resnet50_fpn",
        "masks",
        min_size=256,
        max_size=320,
        box_detections_per_img=10,
        rpn_post_nms_top_n_test=100,
    )


@entry
def ssdlite():
    return detector("ssdlite320_mobilenet_v3_large", detections_per_img=20)


@entry
def raft():
    import torchvision

    model = torchvision.models.optical_flow.raft_small()
    return Call(model, lambda m, a, b: m(a, b, num_flow_updates=3)[-1]), lambda k: {
        n: torch.rand(1, 3, SIDE[k], SIDE[k] + 32) for n in "ab"
    }


@entry
def darknet():
    return timm_model("cspdarknet53", 256)


@entry
def maxvit():
    return timm_model("maxvit_pico_rw_256", 256)


@entry
def packed_lstm():
    def how(m, x, lengths):
        packed = nn.utils.rnn.pack_padded_sequence(
            x, lengths, batch_first=True, enforce_sorted=False
        )
        return nn.utils.rnn.pad_packed_sequence(m(packed)[0], batch_first=True)[0]

    def feeds(k):
        return {
            "x": torch.randn(BATCH[k], TOKENS[k], 32),
            "lengths": text(k)["attention_mask"].sum(1),
        }

    return Call(nn.LSTM(32, 64, 2, bidirectional=True, batch_first=True), how), feeds


@entry
def gat():
    from torch_geometric.nn.models import GAT

    return plain(GAT(16, 32, 2, 7, heads=4)), lambda k: {
        "x": torch.randn(SIDE[k], 16),
        "edges": torch.randint(0, SIDE[k], (2, SAMPLES[k] // 4)),
    }
