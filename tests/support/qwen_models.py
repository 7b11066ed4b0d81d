"""Tiny Qwen3-VL and Qwen3.5 checkpoints that see."""

import functools

from tests.support.checkpoints import EXPERTS, QWEN3_5, decoder, mrope, wrapped
from tests.support.vision import (
    drawn_picture,
    reference_processor,
    reference_reading,
    save_seeing_checkpoint,
    special_id,
)

SPECIALS = [
    "<|vision_start|>", "<|vision_end|>", "<|image_pad|>", "<|video_pad|>", "<|im_start|>",
    "<|im_end|>",
]  # fmt: skip
MARKER = "<|vision_start|><|image_pad|><|vision_end|>"
TOWER = {
    "depth": 3,
    "hidden_size": 48,  # like the real head of 72, this one of 24 fills no whole vector
    "intermediate_size": 40,
    "num_heads": 2,
    "out_hidden_size": 96,
    "patch_size": 4,
    "num_position_embeddings": 49,
}
IMAGE_PROCESSOR = {
    "size": {"shortest_edge": 4 * 64, "longest_edge": 40 * 64},
    "patch_size": 4,
    "temporal_patch_size": 2,
    "merge_size": 2,
    "image_mean": [0.5, 0.4, 0.3],
    "image_std": [0.5, 0.6, 0.7],
    "processor_class": "Qwen3VLProcessor",
    "image_processor_type": "Qwen2VLImageProcessorFast",
}
# The sections are far from the defaults' pattern, so that it shows if they are not read.
VL = {"num_hidden_layers": 3, "head_dim": 24, "rope_parameters": mrope([7, 4, 1], 1.0)}
HYBRID = QWEN3_5 | {"rope_parameters": mrope([4, 1, 3], 0.5)}
MODELS = {
    "qwen3_vl": (decoder("qwen3_vl_text", **VL), [0, 1]),
    "qwen3_vl_moe": (decoder("qwen3_vl_moe_text", **VL, **EXPERTS), [1, 2]),
    "qwen3_5": (HYBRID, []),
    "qwen3_5_moe": (
        HYBRID
        | EXPERTS
        | {"model_type": "qwen3_5_moe_text", "shared_expert_intermediate_size": 64},
        [],
    ),
}
TEXT = f"Look: {MARKER} and{MARKER}{MARKER} differ."
# Scaled down; narrower and taller than the position table; and scaled up.
PICTURES = [drawn_picture(101, 58, 1), drawn_picture(23, 50, 2), drawn_picture(5, 3, 3)]


def save_model(folder, model_type, **tower):
    text, deepstack = MODELS[model_type]
    tower = TOWER | {"deepstack_visual_indexes": deepstack} | tower
    settings = wrapped(model_type, text, tower) | {
        "vision_start_token_id": special_id(SPECIALS, "<|vision_start|>"),
        "vision_end_token_id": special_id(SPECIALS, "<|vision_end|>"),
        "image_token_id": special_id(SPECIALS, "<|image_pad|>"),
        "video_token_id": special_id(SPECIALS, "<|video_pad|>"),
    }
    return save_seeing_checkpoint(
        folder, settings, specials=SPECIALS, marker=MARKER, image_processor=IMAGE_PROCESSOR
    )


def processor_of(folder):
    return reference_processor(folder, "Qwen3VLProcessor", "Qwen2VLImageProcessorPil")


@functools.cache
def reference(folder):
    """transformers' reading of TEXT and PICTURES."""
    return reference_reading(folder, processor_of(folder), TEXT, PICTURES)
