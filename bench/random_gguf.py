"""GGUF files of today's models at their real size, with random weights.

The types are those of the usual download: llama-quantize's Q4_K_M, and ggml-org's MXFP4.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from math import prod
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

Type = gguf.GGMLQuantizationType
DISTINCT_BLOCKS = 100_003  # later ones repeat them; a prime, so that no two rows are alike
# Where a block keeps its float16 factors, and values that centre its weights on zero.
FACTORS = {
    Type.Q4_K: {0: 1.0, 2: 7.5},
    Type.Q5_K: {0: 1.0, 2: 15.5},
    Type.Q6_K: {208: 1.0},
    Type.Q8_0: {0: 1.0},
}


@dataclass
class RandomModel:
    architecture: str
    vocabulary: str  # one of those in llama.cpp's tree
    vocab_size: int
    metadata: Mapping[str, Any]
    matrices: dict[str, tuple[Type, tuple[int, ...]]] = field(default_factory=dict)
    floats: dict[str, NDArray[np.float32]] = field(default_factory=dict)

    def matrix(self, module: str, kind: Type, *shape: int) -> None:
        self.matrices[f"{module}.weight"] = kind, shape

    def norms(self, width: int, *modules: str, gain: float = 1.0) -> None:
        self.floats |= {f"{module}.weight": np.full(width, gain, np.float32) for module in modules}

    def noise(self, name: str, deviation: float, *shape: int) -> None:
        rng = np.random.default_rng(len(self.floats))
        self.floats[name] = rng.normal(0, deviation, shape).astype(np.float32)

    def write(self, path: Path, llama_cpp: Path) -> None:
        writer = gguf.GGUFWriter(path, self.architecture)
        for key, value in self.metadata.items():
            _add(writer, f"{self.architecture}.{key}", value)
        self._add_vocabulary(writer, llama_cpp / f"models/ggml-vocab-{self.vocabulary}.gguf")
        for name, values in self.floats.items():
            writer.add_tensor_info(name, values.shape, values.dtype, values.nbytes)
        for name, (kind, shape) in self.matrices.items():
            stored = gguf.quant_shape_to_byte_shape(shape, kind)
            writer.add_tensor_info(name, stored, np.dtype(np.uint8), prod(stored), kind)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        for values in self.floats.values():
            writer.write_tensor_data(values)
        for index, (name, (kind, shape)) in enumerate(self.matrices.items()):
            # A token that outweighs the layers' sums keeps the routing varied, as a real one is.
            is_own_table = name == "token_embd.weight" and "output.weight" in self.matrices
            blocks = _random_blocks(kind, 4.0 if is_own_table else shape[-1] ** -0.5)
            blocks = np.roll(blocks, 997 * index, 0)
            writer.write_tensor_data(np.resize(blocks, gguf.quant_shape_to_byte_shape(shape, kind)))
        writer.close()

    def _add_vocabulary(self, writer: gguf.GGUFWriter, source: Path) -> None:
        fields = gguf.GGUFReader(source).fields
        missing = self.vocab_size - len(fields["tokenizer.ggml.tokens"].data)
        padding = {
            "tokenizer.ggml.tokens": [f"word{index}" for index in range(missing)],
            "tokenizer.ggml.token_type": [int(gguf.TokenType.NORMAL)] * missing,
            "tokenizer.ggml.scores": [0.0] * missing,
        }
        for key, own in fields.items():
            if key.startswith("tokenizer.ggml."):
                value = own.contents() + padding[key] if key in padding else own.contents()
                writer.add_key_value(key, value, *own.types[:2])


def _add(writer: gguf.GGUFWriter, key: str, value: Any) -> None:
    adders: dict[type, Callable[[str, Any], None]] = {
        int: writer.add_uint32,
        float: writer.add_float32,
        str: writer.add_string,
        list: writer.add_array,
    }
    adders[type(value)](key, value)


@cache
def _random_blocks(kind: Type, deviation: float) -> NDArray[np.uint8]:
    rng = np.random.default_rng(0)
    block, block_bytes = gguf.GGML_QUANT_SIZES[kind]
    if kind not in FACTORS:
        return gguf.quantize(rng.normal(0, deviation, (DISTINCT_BLOCKS, block)).astype("f4"), kind)
    blocks = rng.integers(0, 256, (DISTINCT_BLOCKS, block_bytes), np.uint8)

    def set_factors(scale: float) -> None:
        for at, factor in FACTORS[kind].items():
            blocks[:, at : at + 2] = np.array([scale * factor], np.float16).view(np.uint8)

    set_factors(1.0)
    set_factors(deviation / gguf.dequantize(blocks[:1000], kind).std())
    return blocks


def _finer_in_some_layers(index: int, layers: int) -> Type:
    """Q4_K_M has Q6_K in the first and last eighths, and in every third layer between."""
    eighth = layers // 8
    is_finer = index < eighth or index >= 7 * layers // 8 or (index - eighth) % 3 == 2
    return Type.Q6_K if is_finer else Type.Q4_K


def _mlp(model: RandomModel, index: int, width: int, inner: int) -> None:
    down = _finer_in_some_layers(index, model.metadata["block_count"])
    model.matrix(f"blk.{index}.ffn_gate", Type.Q4_K, inner, width)
    model.matrix(f"blk.{index}.ffn_up", Type.Q4_K, inner, width)
    model.matrix(f"blk.{index}.ffn_down", down, width, inner)


def qwen3_5_4b() -> RandomModel:
    width = 2560
    metadata = {
        "block_count": 32,
        "context_length": 262_144,
        "embedding_length": width,
        "feed_forward_length": 9216,
        "attention.head_count": 16,
        "attention.head_count_kv": 4,
        "attention.key_length": 256,
        "attention.value_length": 256,
        "attention.layer_norm_rms_epsilon": 1e-6,
        "rope.freq_base": 1e7,
        "rope.dimension_count": 64,
        "rope.dimension_sections": [11, 11, 10, 0],
        "ssm.conv_kernel": 4,
        "ssm.state_size": 128,
        "ssm.group_count": 16,
        "ssm.time_step_rank": 32,
        "ssm.inner_size": 4096,
        "full_attention_interval": 4,
    }
    model = RandomModel("qwen35", "qwen35", 248_320, metadata)
    model.matrix("token_embd", Type.Q6_K, model.vocab_size, width)
    model.norms(width, "output_norm")
    for index in range(32):
        layer = f"blk.{index}"
        model.norms(width, f"{layer}.attn_norm", f"{layer}.post_attention_norm")
        _mlp(model, index, width, 9216)
        if index % 4 == 3:
            model.matrix(f"{layer}.attn_q", Type.Q4_K, 8192, width)
            model.matrix(f"{layer}.attn_k", Type.Q4_K, 1024, width)
            model.matrix(f"{layer}.attn_v", _finer_in_some_layers(index, 32), 1024, width)
            model.matrix(f"{layer}.attn_output", Type.Q4_K, width, 4096)
            model.norms(256, f"{layer}.attn_q_norm", f"{layer}.attn_k_norm")
            continue
        model.matrix(f"{layer}.attn_qkv", _finer_in_some_layers(index, 32), 8192, width)
        model.matrix(f"{layer}.attn_gate", Type.Q4_K, 4096, width)
        model.matrix(f"{layer}.ssm_alpha", Type.Q4_K, 32, width)
        model.matrix(f"{layer}.ssm_beta", Type.Q4_K, 32, width)
        model.matrix(f"{layer}.ssm_out", Type.Q4_K, width, 4096)
        model.noise(f"{layer}.ssm_conv1d.weight", 0.5, 8192, 4)
        model.noise(f"{layer}.ssm_dt.bias", 1.0, 32)
        model.floats[f"{layer}.ssm_a"] = -np.geomspace(0.01, 1, 32, dtype=np.float32)
        model.norms(128, f"{layer}.ssm_norm")
    return model


def gemma4_e2b() -> RandomModel:
    width = 1536
    slides = [index % 5 != 4 for index in range(35)]
    inner = [6144] * 15 + [12_288] * 20
    metadata = {
        "block_count": 35,
        "context_length": 131_072,
        "embedding_length": width,
        "embedding_length_per_layer_input": 256,
        "feed_forward_length": inner,
        "attention.head_count": 8,
        "attention.head_count_kv": 1,
        "attention.key_length": 512,
        "attention.value_length": 512,
        "attention.key_length_swa": 256,
        "attention.value_length_swa": 256,
        "attention.sliding_window": 512,
        "attention.sliding_window_pattern": slides,
        "attention.shared_kv_layers": 20,
        "attention.layer_norm_rms_epsilon": 1e-6,
        "rope.freq_base": 1e6,
        "rope.freq_base_swa": 1e4,
        "rope.dimension_count": 512,
        "rope.dimension_count_swa": 256,
        "final_logit_softcapping": 30.0,
    }
    model = RandomModel("gemma4", "gemma-4", 262_144, metadata)
    model.matrix("token_embd", Type.Q6_K, model.vocab_size, width)
    model.matrix("per_layer_token_embd", Type.Q6_K, model.vocab_size, 35 * 256)
    model.matrix("per_layer_model_proj", Type.BF16, 35 * 256, width)
    model.norms(256, "per_layer_proj_norm")
    model.norms(width, "output_norm")
    model.floats["rope_freqs.weight"] = np.array([1] * 64 + [1e30] * 192, np.float32)
    for index in range(35):
        layer = f"blk.{index}"
        dim = 256 if slides[index] else 512
        for norm in ("attn_norm", "post_attention_norm", "ffn_norm", "post_ffw_norm", "post_norm"):
            model.norms(width, f"{layer}.{norm}")
        model.norms(dim, f"{layer}.attn_q_norm", f"{layer}.attn_k_norm", gain=dim**-0.25)
        model.norms(1, f"{layer}.layer_output_scale", gain=0.9)
        model.matrix(f"{layer}.attn_q", Type.Q4_K, 8 * dim, width)
        model.matrix(f"{layer}.attn_k", Type.Q4_K, dim, width)
        model.matrix(f"{layer}.attn_v", _finer_in_some_layers(index, 35), dim, width)
        model.matrix(f"{layer}.attn_output", Type.Q4_K, width, 8 * dim)
        model.matrix(f"{layer}.inp_gate", Type.Q4_K, 256, width)
        model.matrix(f"{layer}.proj", Type.Q4_K, width, 256)
        _mlp(model, index, width, inner[index])
    return model


def gpt_oss_20b() -> RandomModel:
    """llama.cpp's tree lacks its vocabulary, so it has Llama 3's, padded to the real size."""
    width = 2880
    metadata = {
        "block_count": 24,
        "context_length": 131_072,
        "embedding_length": width,
        "feed_forward_length": width,
        "expert_feed_forward_length": width,
        "expert_count": 32,
        "expert_used_count": 4,
        "attention.head_count": 64,
        "attention.head_count_kv": 8,
        "attention.key_length": 64,
        "attention.value_length": 64,
        "attention.sliding_window": 128,
        "attention.layer_norm_rms_epsilon": 1e-5,
        "rope.freq_base": 150_000.0,
        "rope.scaling.type": "yarn",
        "rope.scaling.factor": 32.0,
        "rope.scaling.original_context_length": 4096,
    }
    model = RandomModel("gpt-oss", "llama-bpe", 201_088, metadata)
    model.matrix("token_embd", Type.Q8_0, model.vocab_size, width)
    model.matrix("output", Type.Q8_0, model.vocab_size, width)
    model.norms(width, "output_norm")
    attention = {"q": (4096, width), "k": (512, width), "v": (512, width), "output": (width, 4096)}
    for index in range(24):
        layer = f"blk.{index}"
        model.norms(width, f"{layer}.attn_norm", f"{layer}.post_attention_norm")
        model.noise(f"{layer}.attn_sinks.weight", 1.0, 64)
        model.noise(f"{layer}.ffn_gate_inp.weight", width**-0.5, 32, width)
        model.noise(f"{layer}.ffn_gate_inp.bias", 0.1, 32)
        for part, shape in attention.items():
            model.matrix(f"{layer}.attn_{part}", Type.Q8_0, *shape)
            model.noise(f"{layer}.attn_{part}.bias", 0.02, shape[0])
        for part in ("gate", "up", "down"):
            model.matrix(f"{layer}.ffn_{part}_exps", Type.MXFP4, 32, width, width)
            model.noise(f"{layer}.ffn_{part}_exps.bias", 0.02, 32, width)
    return model


MODELS = {"Qwen3.5-4B": qwen3_5_4b, "Gemma-4-E2B": gemma4_e2b, "gpt-oss-20b": gpt_oss_20b}
