"""Which configs our T5 can run, the numbers that it needs, and its relative positions."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from backends.checkpoint.checkpoint import Config
from backends.models.decoder_config import ACTIVATIONS
from backends.ops.protocol import Activation, Heads


@dataclass(frozen=True)
class T5Config:
    vocabulary: int
    context: int
    width: int
    inner_width: int
    heads: Heads
    encoder_layers: int
    decoder_layers: int
    epsilon: float
    activation: Activation
    gated: bool
    buckets: int
    reach: int  # distances past this share the last bucket
    start_id: int
    tied: bool
    output_scale: float


def fits_t5(config: Config) -> bool:
    return config.get("model_type") in ("t5", "mt5") and _activation(config) in ACTIVATIONS


def t5_config(config: Config) -> T5Config:
    tied = config.get("tie_word_embeddings", True)
    scaled = config["model_type"] == "t5" and config.get("scale_decoder_outputs", tied)
    return T5Config(
        vocabulary=config["vocab_size"],
        context=config.get("n_positions", 512),
        width=config["d_model"],
        inner_width=config["d_ff"],
        heads=Heads(config["num_heads"], config["num_heads"], config["d_kv"]),
        encoder_layers=config["num_layers"],
        decoder_layers=config.get("num_decoder_layers") or config["num_layers"],
        epsilon=config.get("layer_norm_epsilon", 1e-6),
        activation=ACTIVATIONS[_activation(config)],
        gated=_feed_forward(config).startswith("gated-"),
        buckets=config.get("relative_attention_num_buckets", 32),
        reach=config.get("relative_attention_max_distance", 128),
        start_id=config.get("decoder_start_token_id") or 0,
        tied=tied,
        output_scale=config["d_model"] ** -0.5 if scaled else 1.0,
    )


def _feed_forward(config: Config) -> str:
    default = "gated-gelu" if config["model_type"] == "mt5" else "relu"
    return str(config.get("feed_forward_proj", default))


def _activation(config: Config) -> str:
    kind = _feed_forward(config)
    named = "gelu_new" if kind == "gated-gelu" else kind.removeprefix("gated-")
    return str(config.get("dense_act_fn", named))


def distance_buckets(buckets: int, reach: int, *, causal: bool) -> NDArray[np.intp]:
    """The bucket of each key position minus query position, from -reach to reach.

    Near distances have a bucket each, and far ones share buckets that widen geometrically.
    """
    signed = np.arange(-reach, reach + 1)
    each_way = buckets if causal else buckets // 2
    distance, near = np.abs(signed), each_way // 2
    # In float32, as in training: some distances fall right on a bucket's edge.
    growth = np.log(np.maximum(distance, 1).astype(np.float32) / near) / math.log(reach / near)
    far = np.minimum(near + (growth * (each_way - near)).astype(np.intp), each_way - 1)
    ahead = (0 if causal else each_way) * (signed > 0)
    return np.asarray(np.where(distance < near, distance, far) + ahead, np.intp)
