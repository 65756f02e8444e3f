"""Tiny segmenters, whose masks are the logits that were recorded from a trained SAM."""

from contextlib import contextmanager

import torch
from transformers import SamConfig, SamImageProcessor, SamModel, SamProcessor

from benches import workloads


def sam():
    """It sees 64 x 64 pixels."""
    vision = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "global_attn_indexes": [0]}
    vision |= {"image_size": 64, "output_channels": 16, "num_pos_feats": 8}
    decoder = {"hidden_size": 16, "mlp_dim": 8, "num_attention_heads": 1, "iou_head_hidden_dim": 8}
    prompts = {"hidden_size": 16, "image_size": 64}
    config = SamConfig(vision_config=vision, prompt_encoder_config=prompts, mask_decoder_config=decoder)
    return SamModel(config).eval()


def sam_processor(kind=SamImageProcessor):
    return kind(size={"longest_edge": 64}, pad_size={"height": 64, "width": 64})


def save_sam(folder):
    sam().save_pretrained(folder)
    SamProcessor(sam_processor()).save_pretrained(folder)


@contextmanager
def recorded_sam():
    """Every `SamModel` answers with the recorded masks and scores, one after another."""
    logits, scores = workloads.sam()
    given = 0

    def answer(module, _inputs, outputs):
        nonlocal given
        if isinstance(module, SamModel):
            chosen = (given + torch.arange(outputs.iou_scores.numel())).view(outputs.iou_scores.shape) % len(logits)
            outputs["pred_masks"], outputs["iou_scores"] = logits[chosen], scores[chosen]
            given += chosen.numel()

    with torch.nn.modules.module.register_module_forward_hook(answer):
        yield
