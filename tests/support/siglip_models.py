"""A tiny SmolVLM and a tiny Gemma 3, each with its tower and its processor's files."""

from tests.support.checkpoints import GEMMA3, decoder, wrapped
from tests.support.vision import reference_processor, save_seeing_checkpoint, special_id

TOWER = {
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "image_size": 32,
    "patch_size": 4,
    "layer_norm_eps": 1e-5,
}
COLOURS = {"image_mean": [0.4, 0.5, 0.6], "image_std": [0.3, 0.5, 0.4]}
TILE_TOKENS = [f"<row_{line}_col_{column}>" for line in (1, 2, 3) for column in (1, 2, 3)]
SMOLVLM_TOKENS = [
    "<image>", "<fake_token_around_image>", "<global-img>", "<end_of_utterance>", *TILE_TOKENS,
]  # fmt: skip
GEMMA3_TOKENS = {
    "boi_token": "<start_of_image>",
    "eoi_token": "<end_of_image>",
    "image_token": "<image_soft_token>",
}
MARKERS = {"idefics3": "<image>", "smolvlm": "<image>", "gemma3": "<start_of_image>"}


def save_smolvlm(folder, model_type="idefics3"):
    settings = wrapped(model_type, decoder("llama", vocab_size=283), TOWER)
    settings |= {"scale_factor": 4, "image_token_id": special_id(SMOLVLM_TOKENS, "<image>")}
    sizes = {"size": {"longest_edge": 96}, "max_image_size": {"longest_edge": 32}}
    return save_seeing_checkpoint(
        folder,
        settings,
        specials=SMOLVLM_TOKENS,
        marker="<image>",
        image_processor=COLOURS | sizes,
        processor={"image_seq_len": 4},
    )


def save_gemma3(folder):
    specials = list(GEMMA3_TOKENS.values())
    settings = wrapped("gemma3", GEMMA3, TOWER) | {
        "mm_tokens_per_image": 16,
        "boi_token_index": special_id(specials, "<start_of_image>"),
        "eoi_token_index": special_id(specials, "<end_of_image>"),
        "image_token_index": special_id(specials, "<image_soft_token>"),
    }
    return save_seeing_checkpoint(
        folder,
        settings,
        specials=specials,
        marker="<start_of_image>",
        image_processor=COLOURS | {"size": {"height": 32, "width": 32}, "image_seq_length": 16},
        processor={"image_seq_length": 16},
        named_tokens=GEMMA3_TOKENS,
    )


def save_model(folder, model_type):
    return save_gemma3(folder) if model_type == "gemma3" else save_smolvlm(folder, model_type)


def processor_of(folder, model_type):
    """SmolVLM2's own processor needs num2words for video, and treats pictures as Idefics3's."""
    if model_type == "gemma3":
        return reference_processor(folder, "Gemma3Processor", "Gemma3ImageProcessorPil")
    pixels = "SmolVLMImageProcessorPil" if model_type == "smolvlm" else "Idefics3ImageProcessorPil"
    return reference_processor(folder, "Idefics3Processor", pixels)
