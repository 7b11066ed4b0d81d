"""Inputs for the kernels, each with what NumPy or transformers makes of it."""

from dataclasses import dataclass, replace
from functools import partial

import gguf
import numpy as np
import torch

from backends.checkpoint.checkpoint import Source
from backends.checkpoint.gguf.blocks import unpack
from backends.checkpoint.quantisation.formats import QUANTS
from backends.checkpoint.random_tensors import float_tensor
from backends.checkpoint.tensors import FLOAT_TYPES, Tensor, Tensors
from backends.loader.open_checkpoint import open_checkpoint
from backends.models.encoder import EncoderSpec, LayerNames
from tests.arm.workload import Encoder, Model, Product
from tests.support.checkpoints import FAMILIES, decoder, reference_model, save_checkpoint
from tests.support.contract import random_tokens
from tests.support.gguf_files import Type, encode

FORMATS = [*QUANTS, *FLOAT_TYPES]
ACTIVATIONS = ["whole numbers", "outliers"]
GGUF_NAMES = {"float32": "F32", "float16": "F16", "bfloat16": "BF16"}
ROWS = 71  # more than a block of rows
OUTPUTS = 75  # no multiple of a panel
DEPTH = 512

# Between them: biases, windows, QK-norm, softcap, every activation, and cross-attention.
FLOAT_MODELS = ["llama3", "mistral", "qwen3", "gemma3", "granite", "t5"]
# And these have experts, the delta rule, convolutions, shared caches and attention sinks.
FLOAT_MODELS += ["qwen3.5-moe", "lfm2", "gemma4", "gpt-oss"]
QUANTISED_MODELS = ["q4", "q8"]  # these also have a float16 cache
WIDE_LLAMA = decoder("llama", hidden_size=256, intermediate_size=256)  # K formats need 256
PROMPTS = [random_tokens(100, seed=0), random_tokens(37, seed=1)]

# Whether it norms first, and a head's size. That of 72 fills no whole number of vectors.
ENCODERS = {"bert": (False, 32), "vit": (True, 72)}
TORCH_LAYER = LayerNames(
    "norm1", ["self_attn.qkv"], "self_attn.out_proj", "norm2", "linear1", "linear2"
)
TEXT_LENGTHS = [101, 1, 37]  # the first has several blocks of queries and of keys
CLAMP_BOUND = 1.5


@dataclass(frozen=True)
class Case:
    inputs: Product | Model | Encoder
    reference: np.ndarray


def product_case(weight_format, activations):
    rng = np.random.default_rng(0)
    kind = Type[GGUF_NAMES.get(weight_format, weight_format.upper())]
    raw = encode(rng.normal(0, 0.1, (OUTPUTS, DEPTH)).astype(np.float32), kind)
    if weight_format in QUANTS:
        chunk = unpack(weight_format, raw)
    else:
        chunk = raw.view(FLOAT_TYPES[weight_format])
    weights = Tensor((OUTPUTS, DEPTH), weight_format, partial(iter, [chunk]))

    if activations == "whole numbers":  # 8 bits hold them exactly
        x = rng.integers(-127, 128, (ROWS, DEPTH)).astype(np.float32)
        x[:, ::32] = 127
        x[0] = 127  # the extremes could overflow a product
        x[1] = -127
    else:
        x = rng.normal(0, 0.1, (ROWS, DEPTH)).astype(np.float32)
        x[:, ::32] = 2
    product = Product(weights, x, has_outliers=activations == "outliers")
    return Case(product, x.astype(np.float64) @ gguf.dequantize(raw, kind).T)


def model_case(name, folder):
    """The reference is the logits of all prompts, one after another."""
    level = name if name in QUANTISED_MODELS else None
    save_checkpoint(folder, WIDE_LLAMA if level else FAMILIES[name])
    checkpoint = open_checkpoint(Source(str(folder), quantize=level))
    tensors = {key: in_memory(tensor) for key, tensor in checkpoint.tensors.items()}

    model = reference_model(folder)
    if level:  # the rounding of the weights is no error of the kernels
        model.load_state_dict({key: torch.tensor(tensors[key].floats()) for key in tensors})
    reference = np.concatenate([reference_logits(model, prompt) for prompt in PROMPTS])
    return Case(Model(checkpoint.config, Tensors(tensors), PROMPTS), reference)


def encoder_case(name):
    """The reference is torch's own encoder layer."""
    norms_first, dim = ENCODERS[name]
    spec = EncoderSpec(TORCH_LAYER, 2 * dim, 2, 200, "gelu", 1e-5, norms_first)
    torch.manual_seed(0)
    layer = torch.nn.TransformerEncoderLayer(
        spec.width, spec.heads, spec.inner, dropout=0, activation="gelu", norm_first=norms_first
    ).requires_grad_(False)
    tensors = {}
    for key, weight in layer.named_parameters():
        weight += 0.1 * torch.randn_like(weight)
        own_key = key.replace("in_proj_", "qkv.")
        tensors[f"layer.{own_key}"] = in_memory(float_tensor(weight.numpy()))

    texts = [torch.randn(length, spec.width) for length in TEXT_LENGTHS]
    reference = torch.cat([layer(text) for text in texts]).clamp(-CLAMP_BOUND, CLAMP_BOUND)
    encoder = Encoder(spec, Tensors(tensors), [text.numpy() for text in texts], CLAMP_BOUND)
    return Case(encoder, reference.numpy())


def in_memory(tensor):
    """The same tensor, in a form that can be pickled."""
    return replace(tensor, chunks=partial(iter, list(tensor.chunks())))


def reference_logits(model, prompt):
    inputs = {"input_ids": torch.tensor([prompt])}
    if model.config.is_encoder_decoder:
        inputs["decoder_input_ids"] = inputs["input_ids"]
    return model(**inputs, use_cache=False).logits[0].numpy()
