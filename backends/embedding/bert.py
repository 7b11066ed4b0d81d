"""BERT, and RoBERTa with its kin XLM-RoBERTa and CamemBERT, whose positions start later."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from backends.checkpoint.config import Config
from backends.checkpoint.embedding_modules import FIRST_ROW, EmbeddingModule, dense_module
from backends.checkpoint.kind import BERT_TYPES
from backends.embedding.family import EncoderFamily
from backends.embedding.inputs import first_position
from backends.models.encoder import ACTIVATIONS, EncoderLayer, EncoderSpec, LayerNames
from backends.models.weights import Weights
from backends.ops.protocol import LayerNorm, Matrix, Ops, Rows, Stage, Step
from backends.protocol import EmbedderInput, Floats

DEFAULTS = {
    "hidden_act": "gelu",
    "layer_norm_eps": 1e-12,
    "max_position_embeddings": 512,
    "type_vocab_size": 2,
}
NAMES = LayerNames(
    attention_norm="attention.output.LayerNorm",
    qkv=("attention.self.query", "attention.self.key", "attention.self.value"),
    output="attention.output.dense",
    mlp_norm="output.LayerNorm",
    up="intermediate.dense",
    down="output.dense",
)
FUSED_QKV = "attention.self.qkv"  # only in GGUF files
_RENAMES = {
    r"^(bert|roberta)\.": "",
    r"\.gamma$": ".weight",  # the oldest files have TensorFlow's names
    r"\.beta$": ".bias",
}
_SPARE = re.compile(r"(cls|lm_head)\..*|embeddings\.(position_ids|token_type_ids)")
_CLASSIFIER_RENAMES = {
    r"^pooler\.dense\.": "classifier.dense.",
    r"^classifier\.(?=weight|bias)": "classifier.out_proj.",
}


@dataclass(frozen=True, eq=False)
class Bert:
    width: int
    words: Matrix
    positions: Floats
    first_position: int  # RoBERTa's comes after the padding token's id
    token_types: Floats
    stages: Sequence[Stage]
    classifier: Sequence[EmbeddingModule]

    def embed(self, step: Step, inputs: Sequence[EmbedderInput]) -> Rows:
        """Each word's embedding, and beside it the sum of its position's and its type's."""
        ids = [token for text in inputs for token in text.ids]
        places = np.concatenate([self._places(text) for text in inputs])
        return step.join([step.embed(self.words, ids), step.upload(places)])

    def _places(self, text: EmbedderInput) -> Floats:
        types = list(text.type_ids) or [0]
        return self.positions[self._position_ids(text.ids)] + self.token_types[types]

    def _position_ids(self, ids: Sequence[int]) -> NDArray[np.int64]:
        """RoBERTa does not count a token with the padding id. In some configs that is its <s>."""
        padding_id = self.first_position - 1  # no token's, for BERT
        counts = np.not_equal(ids, padding_id)
        positions: NDArray[np.int64] = padding_id + counts * np.cumsum(counts)
        return positions


@dataclass(frozen=True, eq=False)
class FirstStage:
    width: int
    norm: LayerNorm
    layer: EncoderLayer

    def __call__(self, ops: Ops, x: Rows) -> Rows:
        words = ops.columns(x, 0, self.width)
        places = ops.columns(x, self.width, 2 * self.width)
        return self.layer(ops, ops.layer_norm(ops.add(words, places), self.norm))


def find(config: Config, *, classifies: bool) -> EncoderFamily | None:
    config = {**DEFAULTS, **config}
    is_supported = (
        config.get("model_type") in BERT_TYPES
        and config["hidden_act"] in ACTIVATIONS
        and config.get("position_embedding_type") in (None, "absolute")
        and not config.get("is_decoder")
    )
    if not is_supported:
        return None
    is_roberta = config["model_type"] != "bert"
    names = partial(_tensor_name, classifies=classifies, is_roberta=is_roberta)
    layers = [f"encoder.layer.{index}." for index in range(config["num_hidden_layers"])]
    modules = ["embeddings.", *layers, "classifier."]
    return EncoderFamily(config, partial(build, classifies=classifies), names, modules)


def build(config: Config, weights: Weights, *, classifies: bool) -> Bert:
    width = config["hidden_size"]
    is_fused = weights.has(f"encoder.layer.0.{FUSED_QKV}")
    spec = EncoderSpec(
        names=replace(NAMES, qkv=[FUSED_QKV]) if is_fused else NAMES,
        width=width,
        heads=config["num_attention_heads"],
        inner=config["intermediate_size"],
        activation=ACTIVATIONS[config["hidden_act"]],
        epsilon=config["layer_norm_eps"],
        norms_first=False,
    )
    indices = range(config["num_hidden_layers"])
    layers = [spec.load_layer(weights, f"encoder.layer.{index}") for index in indices]
    norm = weights.layer_norm("embeddings.LayerNorm", width, spec.epsilon)

    length = config["max_position_embeddings"]
    positions = weights.floats("embeddings.position_embeddings", length, width)
    token_types = np.zeros((1, width), np.float32)
    if types := config["type_vocab_size"]:
        token_types = weights.floats("embeddings.token_type_embeddings", types, width)
    return Bert(
        width=width,
        words=weights.matrix({"embeddings.word_embeddings": config["vocab_size"]}, width),
        positions=positions,
        first_position=first_position(config),
        token_types=token_types,
        stages=[FirstStage(width, norm, layers[0]), *layers[1:]],
        classifier=_classifier(weights, width) if classifies else (),
    )


def _classifier(weights: Weights, width: int) -> list[EmbeddingModule]:
    def dense(module: str, outputs: int, activation: str) -> EmbeddingModule:
        weight = weights.tensors.take(f"{module}.weight", outputs, width)
        bias = weights.tensors.take(f"{module}.bias", outputs)
        weights.skip(module)  # the head reads it
        return dense_module(weight, bias, activation)

    hidden = dense("classifier.dense", width, "Tanh")
    return [FIRST_ROW, hidden, dense("classifier.out_proj", 1, "Identity")]


def _tensor_name(name: str, *, classifies: bool, is_roberta: bool) -> str | None:
    """BERT's pooler and classifier get the names of RoBERTa's classifier, which does the same."""
    for pattern, replacement in _RENAMES.items():
        name = re.sub(pattern, replacement, name)
    if _SPARE.fullmatch(name) or (is_roberta and name.startswith("pooler.")):
        return None
    for pattern, replacement in _CLASSIFIER_RENAMES.items():
        name = re.sub(pattern, replacement, name)
    return None if name.startswith("classifier.") and not classifies else name
