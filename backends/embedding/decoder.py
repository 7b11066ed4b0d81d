"""Our dense decoders as encoders, with no cache: Qwen3-Embedding, EmbeddingGemma and the like."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from backends.checkpoint.config import Config
from backends.checkpoint.embedding_modules import EmbeddingModule
from backends.embedding.family import EncoderFamily
from backends.models.decoder import Decoder, Layer
from backends.models.decoder_loader import sliding_window
from backends.models.family import Family
from backends.models.registry import family_config, find_family
from backends.models.tensor_names import standard_name
from backends.models.weights import Weights
from backends.ops.protocol import Attention, Heads, Matrix, Ops, RmsNorm, Rows, Stage, Step
from backends.ops.rope import rope_settings
from backends.protocol import EmbedderInput

GEMMA = "gemma3_text"
MODEL_TYPES = (
    GEMMA, "granite", "llama", "ministral", "mistral", "phi3", "qwen2", "qwen3", "smollm3"
)  # fmt: skip


@dataclass(frozen=True, eq=False)
class DecoderStage:
    layer: Layer
    input_scale: float = 1.0
    output_norm: RmsNorm | None = None

    def __call__(self, ops: Ops, x: Rows) -> Rows:
        if self.input_scale != 1:
            x = ops.scale(x, self.input_scale)
        x = self.layer(ops, x)
        return ops.rms_norm(x, self.output_norm) if self.output_norm else x


@dataclass(frozen=True, eq=False)
class PooledDecoder:
    width: int
    embedding: Matrix
    stages: Sequence[Stage]
    classifier: Sequence[EmbeddingModule] = ()

    def embed(self, step: Step, inputs: Sequence[EmbedderInput]) -> Rows:
        return step.embed(self.embedding, [token for text in inputs for token in text.ids])


class _CachelessWeights(Weights):
    """A family builds its layers as ever, and gets attention within each segment."""

    def __init__(self, weights: Weights, *, causal: bool) -> None:
        vars(self).update(vars(weights))  # both note the same tensors as read
        self._causal = causal

    def causal_attention(self, heads: Heads, scale: float, **settings: Any) -> Attention:
        attention = super().causal_attention(heads, scale, **settings)
        return replace(attention, cache=None, causal=self._causal)


def find(config: Config, *, classifies: bool) -> EncoderFamily | None:
    if classifies or config.get("model_type") not in MODEL_TYPES:
        return None
    family = find_family({**config, "is_causal": True, "use_bidirectional_attention": False})
    if family is None:
        return None
    settings = {**family_config(family, config), "tie_word_embeddings": True}  # it needs no head
    causal = config.get("is_causal") is not False

    if family.model_type == GEMMA:
        if config.get("use_bidirectional_attention"):
            causal = False
            # The stated window has a half on each side of the query.
            settings["sliding_window"] = settings["sliding_window"] // 2 + 1
        elif not causal:
            return None
    elif _has_long_rope(settings) or (not causal and _has_window(settings)):
        return None
    names = partial(_tensor_name, family)
    layers = [f"model.layers.{index}." for index in range(settings["num_hidden_layers"])]
    modules = ["model.embed_tokens.", *layers, "model.norm."]
    builder = partial(build, family, causal)
    return EncoderFamily(settings, builder, names, modules, family.overflows_float16)


def build(family: Family, causal: bool, config: Config, weights: Weights) -> PooledDecoder:
    decoder = family.build(config, _CachelessWeights(weights, causal=causal))
    assert isinstance(decoder, Decoder)
    stages = [DecoderStage(layer) for layer in decoder.layers]
    stages[0] = replace(stages[0], input_scale=decoder.embedding_scale)
    stages[-1] = replace(stages[-1], output_norm=decoder.norm)
    return PooledDecoder(config["hidden_size"], decoder.embedding, stages)


def _has_long_rope(config: Config) -> bool:
    """Its table would depend on each text's length."""
    return bool(rope_settings(config)["rope_type"] == "longrope")


def _has_window(config: Config) -> bool:
    return any(sliding_window(config, index) for index in range(config["num_hidden_layers"]))


def _tensor_name(family: Family, name: str) -> str | None:
    """A model that was saved without its head has no prefix to its names."""
    if name.startswith(("lm_head.", "score.")):
        return None
    return standard_name(family, "model." + name.removeprefix("model."))
