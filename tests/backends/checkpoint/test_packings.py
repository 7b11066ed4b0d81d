"""Quantised safetensors, from a module's tensors to one matrix."""

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

from backends.checkpoint.quantisation.affine import BITS, GROUPS
from backends.checkpoint.quantisation.float8 import float8_values
from backends.checkpoint.quantisation.kernel_formats import in_kernel_formats
from backends.checkpoint.quantisation.packings import decode_packing, unsupported_packing
from backends.checkpoint.safetensors_file import open_safetensors
from backends.checkpoint.tensors import as_floats, joined
from backends.protocol import LoadError
from tests.support.packings import FORMS, compressed, read_by_llama_cpp, save_module, words

# It takes more than one chunk, and its last tile of rows is short.
WEIGHTS = torch.randn(816, 384, generator=torch.Generator().manual_seed(0)) / 20


def decoded(path, settings):
    return decode_packing(open_safetensors([path]), {"quantization_config": settings})[0]


def matrix_of(tmp_path, parts, settings):
    tensors = decoded(save_module(tmp_path / "m.safetensors", parts), settings)
    assert list(tensors) == ["m.weight"]
    return tensors["m.weight"]


def assert_within_q8_0(got, want):
    runs = np.reshape(want, (-1, 32))
    steps = np.abs(runs).max(1, keepdims=True) / 128
    errors = np.abs(got.reshape(-1, 32) - runs) / steps
    assert errors.max() < 1.1  # a whole step, for a weight that is opposite the largest
    assert errors.mean() < 0.26


@pytest.mark.parametrize("name", FORMS)
def test_a_packed_matrix_is_the_one_that_was_meant(tmp_path, name):
    form = FORMS[name]
    parts, meant = form.pack(WEIGHTS)
    matrix = matrix_of(tmp_path, parts, form.settings)
    assert (matrix.shape, matrix.format) == (WEIGHTS.shape, form.format)
    if form.format == "q8_0":
        assert_within_q8_0(matrix.floats(), meant.numpy())
    else:
        np.testing.assert_array_equal(matrix.floats(), meant)


@pytest.mark.parametrize(
    ("name", "held"),
    [("awq", "q4_1"), ("gptq", "q4_0"), ("gptq 2", "q4_1"), ("gptq 8", "q8_0"), ("int8", "q8_0")],
)
def test_the_kernels_formats_keep_the_codes(tmp_path, name, held):
    parts, meant = FORMS[name].pack(WEIGHTS)
    path = save_module(tmp_path / "m.safetensors", parts)
    matrix = in_kernel_formats(decoded(path, FORMS[name].settings))["m.weight"]
    assert matrix.format == held
    # Q4_1 has the product of the scale and the zero point, as a float16.
    rounding = float(meant.abs().max()) * 2**-11 if held == "q4_1" else 0
    np.testing.assert_allclose(matrix.floats(), meant, rtol=0, atol=rounding)


def test_llama_cpp_reads_these_files_as_they_were_meant(tmp_path):
    forms = [form for name, form in FORMS.items() if not name.startswith("awq")]
    packed = [form.pack(WEIGHTS) for form in forms]
    paths = [save_module(tmp_path / str(index), parts) for index, (parts, _) in enumerate(packed)]
    read = read_by_llama_cpp({path: form.settings for path, form in zip(paths, forms, strict=True)})
    for theirs, (_, meant) in zip(read, packed, strict=True):
        np.testing.assert_array_equal(theirs, meant)


def test_mlx_lm_reads_an_awq_file_as_it_was_meant():
    mx = pytest.importorskip("mlx.core")
    from mlx_lm.utils import _transform_awq_weights

    parts, meant = FORMS["awq"].pack(WEIGHTS)
    parts["scales"] = parts["scales"].float()
    arrays = {f"m.{suffix}": mx.array(part.numpy()) for suffix, part in parts.items()}
    theirs, _ = _transform_awq_weights(arrays, FORMS["awq"].settings)
    got = mx.dequantize(theirs["m.weight"], theirs["m.scales"], theirs["m.biases"], 128, 4)
    np.testing.assert_allclose(np.array(got), meant, atol=1e-7)


def test_a_gptq_zero_point_of_zero_is_stored_as_the_highest_code(tmp_path):
    form = FORMS["gptq by rows"]
    parts, _ = form.pack(WEIGHTS)
    parts["qzeros"] = words(torch.full((1, len(WEIGHTS)), 15), 4, 1)
    assert matrix_of(tmp_path, parts, form.settings).floats().min() == 0


@pytest.mark.parametrize(
    ("stored_as", "dtype"), [("F8_E4M3", torch.float8_e4m3fn), ("F8_E5M2", torch.float8_e5m2)]
)
def test_every_eight_bit_float_has_the_value_that_torch_gives_it(stored_as, dtype):
    codes = np.arange(256, dtype=np.uint8)
    want = torch.tensor(codes).view(dtype).float()
    np.testing.assert_array_equal(float8_values(codes, stored_as), want)


def test_each_fp8_expert_has_its_own_scales(tmp_path):
    form = FORMS["fp8 by tiles"]
    packed = [form.pack(WEIGHTS[:200] * size) for size in (1, 30, 0.1)]
    stacks = {name: torch.stack([parts[name] for parts, _ in packed]) for name in packed[0][0]}
    matrix = matrix_of(tmp_path, stacks, form.settings)
    assert matrix.shape == (3, 200, 384)
    assert_within_q8_0(matrix.floats(), torch.stack([meant for _, meant in packed]).numpy())


def test_gpt_oss_experts_are_those_of_transformers(tmp_path):
    seeded = torch.Generator().manual_seed(0)
    blocks = torch.randint(0, 256, (3, 70, 90, 16), dtype=torch.uint8, generator=seeded)
    scales = torch.randint(100, 140, (3, 70, 90), dtype=torch.uint8, generator=seeded)
    save_file({"up_blocks": blocks, "up_scales": scales}, tmp_path / "m")
    tensors = decoded(tmp_path / "m", {"quant_method": "mxfp4"})
    assert list(tensors) == ["up.weight"]
    assert tensors["up.weight"].format == "mxfp4"
    want = convert_moe_packed_tensors(blocks, scales, dtype=torch.float32).transpose(1, 2)
    np.testing.assert_array_equal(tensors["up.weight"].floats(), want)


def test_mlx_modules_of_every_mode_and_width_are_those_of_mlx(tmp_path):
    mx = pytest.importorskip("mlx.core")
    stack = mx.array(WEIGHTS.numpy()[:60].reshape(3, 20, 384))
    settings = {"group_size": 32, "bits": 4, "mode": "mxfp4"}
    modules = {f"m{b}-{g}": {"bits": b, "group_size": g} for b in BITS for g in GROUPS}
    arrays, want = {}, {}
    for module, own in (modules | {"plain": settings}).items():
        parts = mx.quantize(stack, **own)
        names = (f"{module}.{end}" for end in ("weight", "scales", "biases"))
        arrays |= dict(zip(names, parts, strict=False))
        want[f"{module}.weight"] = np.array(mx.dequantize(*parts, **own, dtype=mx.float32))
    mx.save_safetensors(str(tmp_path / "m.safetensors"), arrays)
    stored = open_safetensors([tmp_path / "m.safetensors"])
    tensors, config = decode_packing(stored, {"quantization": settings | modules})
    assert "quantization" not in config
    assert tensors.keys() == want.keys()
    for name, tensor in tensors.items():
        np.testing.assert_allclose(tensor.floats(), want[name], atol=1e-7)
        picked = as_floats(joined(list(tensor.chunks()))[[59, 3]])
        np.testing.assert_allclose(picked, want[name].reshape(60, -1)[[59, 3]], atol=1e-7)


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("awq", lambda p: p.pop("scales"), "lack the tensor m.scales"),
        ("awq", lambda p: p.update(qzeros=p["qzeros"][:1]), "m.qzeros has the shape"),
        ("awq", lambda p: p.update(qweight=p["qweight"].T), "but scales of"),
        ("awq", lambda p: p.update(qweight=p["qweight"].float()), "has the type float32"),
        ("gptq", lambda p: p.update(g_idx=p["g_idx"] + 1), "names a group that is not"),
        ("gptq", lambda p: p.update(qzeros=p["qzeros"][:, :-1]), "not those of GPTQ"),
        ("gptq", lambda p: p.update(qzeros=p["qzeros"] + 1), "really gptq?"),
        ("packed", lambda p: p.update(weight_shape=torch.tensor([816, 380])), "for weights of"),
        ("int8", lambda p: p.update(weight_scale=p["weight_scale"].T), "do not fit"),
        ("fp8 by tiles", lambda p: p.update(weight_scale_inv=torch.ones(5, 3)), "no group size"),
        ("fp8 by tensors", lambda p: p.update(weight_scale_inv=torch.ones(3)), "do not fit"),
    ],
)
def test_parts_that_do_not_fit_are_refused_by_their_fault(tmp_path, name, damage, message):
    parts, _ = FORMS[name].pack(WEIGHTS)
    damage(parts)
    with pytest.raises(LoadError, match=message):
        matrix_of(tmp_path, parts, FORMS[name].settings).floats()


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"quant_method": "bitsandbytes"}, "bitsandbytes"),
        ({"load_in_4bit": True}, "an unnamed method"),
        ({"quant_method": "awq", "version": "GEMV"}, "gemv"),
        ({"quant_method": "gptq", "bits": 3}, "3-bit GPTQ"),
        ({"quant_method": "gptq", "checkpoint_format": "marlin"}, "marlin"),
        ({"quant_method": "modelopt", "quant_algo": "NVFP4"}, "NVFP4"),
        (compressed("nvfp4-pack-quantized", type="float", num_bits=4), "nvfp4"),
        (compressed("int-quantized", symmetric=False), "zero points"),
        (FORMS["packed"].settings | {"transform_config": {"config_groups": {}}}, "rotations"),
        ({"group_size": 64, "bits": 4, "m": {"mode": "nvfp4"}}, "nvfp4"),
    ],
)
def test_a_packing_that_we_lack_is_named_and_left_as_it_is(settings, named):
    config = {"quantization_config": settings}
    assert named in unsupported_packing(config)
    assert decode_packing({}, config) == ({}, config)
