"""Tiny Gemma 4 checkpoints that see, and what transformers makes of them."""

import torch
from safetensors.torch import load_file, save_file

from tests.support.checkpoints import FAMILIES, GEMMA4, reference_model, wrapped
from tests.support.vision import reference_processor, save_seeing_checkpoint, special_id

MARKER = "<|image|>"
NAMED_TOKENS = {
    "image_token": MARKER,
    "boi_token": "<|image>",
    "eoi_token": "<image|>",
    "audio_token": "<|audio|>",
    "boa_token": "<|audio>",
    "eoa_token": "<audio|>",
}
TURN_TOKENS = ["<|turn>", "<turn|>", "<|tool_response>", "<tool_response|>", '<|"|>']
TOKENS = [*NAMED_TOKENS.values(), "<|video|>", *TURN_TOKENS]  # they fill the vocabulary
PIXELS = {
    "patch_size": 4,
    "pooling_kernel_size": 3,
    "max_soft_tokens": 70,
    "image_mean": [0.0, 0.0, 0.0],
    "image_std": [1.0, 1.0, 1.0],
}
TOWER = {
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "patch_size": 4,
    "position_embedding_size": 210,
}
AUDIO = {
    "hidden_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "output_proj_dims": 16,
    "subsampling_conv_channels": [128, 4],
}
BIDIRECTIONAL = {"use_bidirectional_attention": "vision"}
UNIFIED_TEXT = {key: GEMMA4[key] for key in GEMMA4 if key != "vocab_size_per_layer_input"}
FORMS = {
    "e2b": wrapped("gemma4", FAMILIES["gemma4"], TOWER | {"use_clipped_linears": True})
    | {"audio_config": AUDIO},
    "experts": wrapped(
        "gemma4", FAMILIES["gemma4-moe"] | BIDIRECTIONAL, TOWER | {"standardize": True}
    ),
    "unified": wrapped(
        "gemma4_unified",
        UNIFIED_TEXT | {"model_type": "gemma4_unified_text"},
        {"patch_size": 4, "mm_embed_dim": 32, "output_proj_dims": 32, "mm_posemb_size": 70},
    )
    | {"audio_config": {"audio_embed_dim": 16}},
    # No published model has both, but a config may: the last layers then look ahead in the tail.
    "shared-and-bidirectional": wrapped("gemma4", FAMILIES["gemma4"] | BIDIRECTIONAL, TOWER),
}


def save_model(folder, form, **text_settings):
    settings = FORMS[form] | {"image_token_id": special_id(TOKENS, MARKER)}
    settings["text_config"] = settings["text_config"] | text_settings
    save_seeing_checkpoint(
        folder,
        settings,
        specials=TOKENS,
        marker=MARKER,
        image_processor=PIXELS,
        named_tokens=NAMED_TOKENS,
    )
    tensors = load_file(folder / "model.safetensors")
    _fill_buffers(tensors)
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    return folder


def _fill_buffers(tensors):
    """Every bound bites. They differ in the first layer; in the second, neighbours share them."""
    random = torch.Generator().manual_seed(0)
    for name, tensor in tensors.items():
        if name.endswith(("put_min", "put_max")):
            size = 1.2 if "input" in name else 1.5
            if ".layers.1." not in name:
                size += 0.8 * torch.rand((), generator=random).item()
            tensor.fill_(size if name.endswith("max") else -0.8 * size)
        elif name.endswith("std_bias"):
            tensor.normal_(std=8, generator=random)
        elif name.endswith("std_scale"):
            tensor.uniform_(0.02, 0.1, generator=random)


def processor_of(folder):
    """gemma4_unified's own needs torchvision. Its tokens are these, and its pixels regrouped."""
    return reference_processor(folder, "Gemma4Processor", "Gemma4ImageProcessorPil")


def reference_reading(folder, text, pictures, **options):
    """The tokens, and the logprobs after each."""
    inputs = processor_of(folder)(
        text=[text], images=[pictures], return_tensors="pt", add_special_tokens=False, **options
    )
    model = reference_model(folder)
    if model.config.model_type == "gemma4_unified":
        inputs = _for_unified(model, inputs)
    logits = model(**inputs, use_cache=False).logits[0]
    return inputs["input_ids"][0].tolist(), logits.log_softmax(-1).numpy()


def _for_unified(model, inputs):
    """The masks are those that the model makes for `generate`, which are gemma4's and Google's.

    Its `forward`, if left to itself, lets the full layers look ahead too.
    """
    pictures = zip(inputs["pixel_values"], inputs["image_position_ids"], strict=True)
    pixels, positions = zip(*(_in_squares(*picture) for picture in pictures), strict=True)
    ids = inputs["input_ids"]
    masks = model.create_masks_for_generate(
        model.config,
        inputs_embeds=torch.empty(*ids.shape, 0),
        attention_mask=None,
        cache=None,
        position_ids=torch.arange(ids.shape[1])[None],
        mm_token_type_ids=inputs["mm_token_type_ids"],
    )
    return {
        "input_ids": ids,
        "attention_mask": masks,
        "pixel_values": torch.stack(pixels),
        "image_position_ids": torch.stack(positions),
    }


def _in_squares(patches, positions):
    """A padded picture's patches, merged three by three, and padded again."""
    size = PIXELS["patch_size"]
    columns, lines = ((positions.max(0).values + 1) // 3).tolist()
    count = columns * lines
    grid = patches[: 9 * count].reshape(lines, 3, columns, 3, size, size, 3)
    squares = torch.zeros(len(patches) // 9, 9 * patches.shape[1])
    squares[:count] = grid.permute(0, 2, 1, 4, 3, 5, 6).reshape(count, -1)
    places = torch.full((len(squares), 2), -1)
    places[:count] = torch.tensor([(x, y) for y in range(lines) for x in range(columns)])
    return squares, places
