"""The settings that a model cannot take.

One that is for all models is passed over, so that it keeps none from being served. A model's own
is refused, unless it is an embedder's.
"""

from collections.abc import Iterator

from backends.checkpoint.checkpoint import Checkpoint
from backends.loader.families import refuses_float16
from backends.loader.load_backend import quantised_cache_refusal
from backends.system.hardware import Hardware
from gateway.settings import ModelSettings

# These need a model that writes text.
_FOR_GENERATING = (
    "draft_model", "chat_template", "max_tokens", "temperature", "top_p", "repeat_penalty",
    "repeat_last_n", "mmproj", "max_picture_tokens",
)  # fmt: skip
_FOR_EMBEDDING = ("query_prompt", "document_prompt", "matryoshka")


def unfit_settings(
    settings: ModelSettings, checkpoint: Checkpoint, hardware: Hardware
) -> Iterator[tuple[str, str]]:
    """Those that the files tell of, each with the reason."""
    if checkpoint.quantize_refusal:
        yield "quantize", checkpoint.quantize_refusal
    if settings.quantize_cache and (refusal := quantised_cache_refusal(checkpoint, hardware)):
        yield "quantize_cache", refusal
    if settings.dtype == "float16" and refuses_float16(checkpoint):
        yield "dtype", "it would overflow in float16"
    if checkpoint.is_embedder:
        yield from ((name, "it writes no text") for name in _stated(settings, _FOR_GENERATING))
    if checkpoint.kind != "embedding":
        reason = "it is no embedding model"
        yield from ((name, reason) for name in _stated(settings, _FOR_EMBEDDING))


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")


def _stated(settings: ModelSettings, names: tuple[str, ...]) -> list[str]:
    fields = ModelSettings.model_fields
    return [name for name in names if getattr(settings, name) != fields[name].default]
