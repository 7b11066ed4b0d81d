"""Matrices as quantisation tools save them. Each packer also gives the weights that it meant."""

import json
import subprocess
import sys
from dataclasses import dataclass
from functools import partial

import torch
from safetensors.torch import load_file, save_file
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

from tests.support.checkpoints import reference_model, save_tokenizer
from tests.support.llama_cpp import llama_cpp_path


@dataclass(frozen=True)
class Form:
    settings: dict
    pack: object  # from a matrix to its tensors by their suffixes, and the rounded matrix
    format: str  # what we hold it as


def words(codes, bits, axis, order=None):
    """int32, each with neighbours along the axis. `order` says which has the lowest bits, etc."""
    per_word = 32 // bits
    grouped = codes.long().movedim(axis, -1).unflatten(-1, (-1, per_word))
    total = sum(grouped[..., at] << (bits * n) for n, at in enumerate(order or range(per_word)))
    return total.to(torch.int32).movedim(-1, axis).contiguous()


def rounded(weights, bits, group, *, symmetric, shuffled=False):
    """Codes, float16 scales, zero points, each input's group, and the weights that they make."""
    outputs, inputs = weights.shape
    seeded = torch.Generator().manual_seed(0)
    index = torch.arange(inputs) // (group if group > 0 else inputs)
    if shuffled:
        index = index[torch.randperm(inputs, generator=seeded)]
    shape = (outputs, int(index.max()) + 1)
    scales = (weights.std() * (4 + torch.rand(shape, generator=seeded)) / 2**bits).half()
    zeros = torch.full(shape, 2 ** (bits - 1))
    if not symmetric:
        zeros += torch.randint(-1, 2, shape, generator=seeded)
    codes = (weights / scales[:, index] + zeros[:, index]).round().clamp(0, 2**bits - 1)
    return codes, scales, zeros, index, (codes - zeros[:, index]) * scales[:, index]


def awq(weights, group):
    codes, scales, zeros, _, meant = rounded(weights, 4, group, symmetric=False)
    order = (0, 2, 4, 6, 1, 3, 5, 7)
    parts = {"qweight": words(codes.T, 4, 1, order), "qzeros": words(zeros.T, 4, 1, order)}
    return parts | {"scales": scales.T}, meant


def gptq(weights, bits, group, zero_bias=1, **options):
    codes, scales, zeros, index, meant = rounded(weights, bits, group, **options)
    parts = {"qweight": words(codes.T, bits, 0), "qzeros": words(zeros.T - zero_bias, bits, 1)}
    return parts | {"scales": scales.T, "g_idx": index.int()}, meant


def packed_integers(weights, bits, group, *, symmetric):
    codes, scales, zeros, _, meant = rounded(weights, bits, group, symmetric=symmetric)
    parts = {"weight_packed": words(codes, bits, 1), "weight_scale": scales}
    if not symmetric:
        parts["weight_zero_point"] = words(zeros, bits, 0)
    return parts | {"weight_shape": torch.tensor(weights.shape)}, meant


def int8(weights):
    codes, scales, _, _, meant = rounded(weights, 8, -1, symmetric=True)
    return {"weight": (codes - 128).to(torch.int8), "weight_scale": scales}, meant


def fp8(weights, tile, scale_name, *unused):
    """With no tile, one scale serves the matrix. A tile of no width is a whole row."""
    rows, columns = weights.shape
    height, width = (tile[0], tile[1] or columns) if tile else weights.shape
    grid = (-(-rows // height), -(-columns // width))
    spread = 1 + torch.rand(grid, generator=torch.Generator().manual_seed(0))
    scales = weights.abs().max() / 448 * spread
    each = scales.repeat_interleave(height, 0).repeat_interleave(width, 1)[:rows, :columns]
    codes = (weights / each).to(torch.float8_e4m3fn)
    parts = {"weight": codes, scale_name: scales if tile else scales.reshape(())}
    return parts | {name: torch.tensor(0.3) for name in unused}, codes.float() * each


def gptq_form(bits, group, held, *, symmetric, shuffled=False, version="gptq"):
    settings = {"quant_method": "gptq", "bits": bits, "group_size": group, "sym": symmetric}
    settings |= {"desc_act": shuffled, "checkpoint_format": version}
    options = {"symmetric": symmetric, "shuffled": shuffled, "zero_bias": int(version == "gptq")}
    return Form(settings, partial(gptq, bits=bits, group=group, **options), held)


def compressed(form, **weights):
    groups = {"group_0": {"targets": ["Linear"], "weights": weights}}
    return {"quant_method": "compressed-tensors", "format": form, "config_groups": groups}


def packed_form(bits, group, held, *, symmetric):
    scheme = {"type": "int", "num_bits": bits, "strategy": "group", "group_size": group}
    pack = partial(packed_integers, bits=bits, group=group, symmetric=symmetric)
    return Form(compressed("pack-quantized", symmetric=symmetric, **scheme), pack, held)


def fp8_form(settings, tile, *names):
    return Form(settings, lambda weights: fp8(weights, tile, *names), "q8_0")


AWQ = {"quant_method": "awq", "bits": 4, "version": "gemm", "zero_point": True}
FP8 = {"quant_method": "fp8"}
compressed_fp8 = partial(compressed, "float-quantized", type="float", num_bits=8)
FORMS = {
    "awq": Form(AWQ | {"group_size": 128}, partial(awq, group=128), "uint4g128"),
    "awq by 32": Form(AWQ | {"group_size": 32}, partial(awq, group=32), "uint4g32"),
    "gptq": gptq_form(4, 128, "int4g128", symmetric=True),
    "gptq by rows": gptq_form(4, -1, "uint4g128", symmetric=False),
    "gptq with a short group": gptq_form(4, 256, "uint4g128", symmetric=False),
    "gptq 2": gptq_form(2, 64, "uint2g64", symmetric=False, version="gptq_v2"),
    "gptq 8": gptq_form(8, 128, "int8g128", symmetric=True),
    "gptq act-order": gptq_form(4, 64, "q8_0", symmetric=True, shuffled=True),
    "packed": packed_form(4, 32, "int4g32", symmetric=True),
    "packed with zeros": packed_form(4, 128, "uint4g128", symmetric=False),
    "packed 8": packed_form(8, 64, "uint8g64", symmetric=False),
    "int8": Form(
        compressed("int-quantized", type="int", num_bits=8, strategy="channel"), int8, "int8g128"
    ),
    "fp8 by tiles": fp8_form(
        FP8 | {"weight_block_size": [128, 128]}, (128, 128), "weight_scale_inv"
    ),
    "fp8 by tensors": fp8_form(FP8, None, "weight_scale_inv", "activation_scale"),
    "compressed fp8 by rows": fp8_form(compressed_fp8(strategy="channel"), (1, 0), "weight_scale"),
    "compressed fp8 by tensors": fp8_form(
        compressed_fp8(strategy="tensor"), None, "weight_scale", "input_scale"
    ),
    "compressed fp8 by tiles": fp8_form(
        compressed_fp8(strategy="block", block_structure=[128, 128]), (128, 128), "weight_scale"
    ),
    "modelopt fp8": fp8_form(
        {"quant_method": "modelopt", "quant_algo": "FP8"}, None, "weight_scale", "input_scale"
    ),
}


def save_module(path, parts):
    save_file({f"m.{suffix}": part.contiguous() for suffix, part in parts.items()}, path)
    return path


def packed_checkpoint(source, folder, form):
    """Packs the layers' matrices. Returns transformers' model of the weights that they mean."""
    model, tensors = reference_model(source), {}
    for name, weight in model.named_parameters():
        if name.endswith("_proj.weight"):
            parts, meant = form.pack(weight.data)
            weight.copy_(meant)
            tensors |= {
                name.removesuffix("weight") + end: t.contiguous() for end, t in parts.items()
            }
        else:
            tensors[name] = weight.data
    _save(source, folder, tensors, form.settings)
    return model


def mxfp4_gpt_oss(source, folder):
    """As the official files are. Returns transformers' model, with its own reading of them."""
    model, tensors = reference_model(source), {}
    seeded = torch.Generator().manual_seed(0)
    draw = partial(torch.randint, dtype=torch.uint8, generator=seeded)
    for name, weight in model.named_parameters():
        if name.endswith(("experts.gate_up_proj", "experts.down_proj")):
            experts, inputs, outputs = weight.shape
            blocks = tensors[f"{name}_blocks"] = draw(0, 256, (experts, outputs, inputs // 32, 16))
            scales = tensors[f"{name}_scales"] = draw(121, 124, blocks.shape[:-1])
            weight.copy_(convert_moe_packed_tensors(blocks, scales, dtype=torch.float32))
        else:
            tensors[name] = weight.data
    _save(source, folder, tensors, {"quant_method": "mxfp4"})
    return model


def _save(source, folder, tensors, settings):
    save_file(tensors, folder / "model.safetensors")
    config = json.loads((source / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"quantization_config": settings}))
    save_tokenizer(folder)


_DEQUANTISE = """
import json, sys
from safetensors.torch import load_file, save_file
from conversion.base import ModelBase

for path, settings in json.loads(sys.argv[1]).items():
    model = object.__new__(ModelBase)
    model.hparams = {"quantization_config": settings}
    model.lazy = model._is_nvfp4 = model._fp8_as_q8 = False
    model.model_tensors = {name: (lambda t=t: t) for name, t in load_file(path).items()}
    model.dequant_model()
    save_file({name: t().contiguous() for name, t in model.model_tensors.items()}, path + ".out")
"""


def read_by_llama_cpp(settings_by_path):
    """Its converter needs its own version of the gguf package, and so a process of its own."""
    cases = json.dumps({str(path): settings for path, settings in settings_by_path.items()})
    subprocess.run([sys.executable, "-c", _DEQUANTISE, cases], cwd=llama_cpp_path(""), check=True)
    return [load_file(f"{path}.out")["m.weight"].numpy() for path in settings_by_path]
