import gguf
import numpy as np
import pytest
import torch

from backends.checkpoint.gguf import type_numbers
from backends.checkpoint.gguf.blocks import unpack
from backends.checkpoint.gguf.file import open_gguf
from backends.checkpoint.gguf.header import read_header
from backends.checkpoint.quantisation.formats import QUANTS
from backends.loader.check_gguf_header import check_gguf_header
from backends.protocol import LoadError
from tests.support.gguf_files import Type, encode, write

WEIGHTS = np.random.default_rng(0).normal(0, 0.1, (1100, 512)).astype(np.float32)


def opened(tmp_path, tensors, architecture=None):
    return open_gguf([write(tmp_path / "one.gguf", architecture, tensors)])[1]


def one_tensor(tmp_path, kind):
    data = encode(WEIGHTS, kind)
    return opened(tmp_path, {"w": (kind, data)})["w"], gguf.dequantize(data, kind)


def floats(*values):
    return Type.F32, np.array(values, np.float32)


@pytest.mark.parametrize("name", [*map(str.upper, QUANTS), "F32", "F16", "BF16"])
def test_each_type_unpacks_to_exactly_what_the_gguf_package_gives(tmp_path, caplog, name):
    tensor, want = one_tensor(tmp_path, Type[name])
    np.testing.assert_array_equal(tensor.floats(), want)
    assert "widened" not in caplog.text


def test_the_numbers_of_token_types_are_the_gguf_packages():
    assert type_numbers.CONTROL_TOKEN == gguf.TokenType.CONTROL
    assert type_numbers.USER_DEFINED_TOKEN == gguf.TokenType.USER_DEFINED


@pytest.mark.parametrize("name", QUANTS)
def test_random_bytes_unpack_to_exactly_what_the_gguf_package_gives(name):
    kind = Type[name.upper()]
    _, block_bytes = gguf.GGML_QUANT_SIZES[kind]
    raw = np.random.default_rng(0).integers(0, 256, (300, 8 * block_bytes), np.uint8)
    with np.errstate(invalid="ignore", over="ignore"):  # some scales are infinite, or no number
        np.testing.assert_array_equal(unpack(name, raw).floats(), gguf.dequantize(raw, kind))


@pytest.mark.parametrize("name", ["Q5_1", "TQ2_0"])
def test_other_types_are_widened_to_eight_bits_with_a_notice(tmp_path, caplog, name):
    tensor, want = one_tensor(tmp_path, Type[name])
    assert tensor.format == "q8_0"
    assert f"its {name} tensors are widened" in caplog.text
    np.testing.assert_allclose(tensor.floats(), want, atol=np.abs(want).max() / 127)


def with_type_number(tmp_path, data, number):
    """A file of bytes under a type that the package cannot write."""
    path = write(tmp_path / "one.gguf", None, {"m.weight": (Type.I8, data.view(np.int8))})
    contents = bytearray(path.read_bytes())
    type_at = contents.index(b"m.weight") + len("m.weight") + 4 + 8 * data.ndim
    assert contents[type_at] == Type.I8
    contents[type_at] = number
    path.write_bytes(contents)
    return path


def test_eight_bit_floats_are_rounded_to_q8_0(tmp_path):
    stored = torch.tensor(WEIGHTS * 500).to(torch.float8_e4m3fn)
    path = with_type_number(tmp_path, stored.view(torch.uint8).numpy(), 43)
    check_gguf_header(read_header(path), needs_tokenizer=False)
    _, tensors = open_gguf([path])
    want = stored.float().numpy()
    assert tensors["m.weight"].format == "q8_0"
    np.testing.assert_allclose(tensors["m.weight"].floats(), want, atol=np.abs(want).max() / 127)


@pytest.mark.parametrize(
    ("number", "problem"), [(41, "Q1_0, which cannot"), (99, "unknown type 99")]
)
def test_a_type_that_nothing_decodes_is_refused_when_the_file_is_opened(tmp_path, number, problem):
    path = with_type_number(tmp_path, np.zeros((2, 256), np.uint8), number)
    with pytest.raises(LoadError, match=problem):
        open_gguf([path])


@pytest.mark.parametrize("factors", [[0.25], [3.0, 0.5, 1e-3, 7.0]], ids=["one", "each expert's"])
@pytest.mark.parametrize("name", ["F32", "BF16", "Q4_K", "MXFP4", "NVFP4"])
def test_a_scale_multiplies_its_matrix(tmp_path, name, factors):
    kind = Type[name]
    if kind == Type.NVFP4:
        data = np.random.default_rng(0).integers(0, 100, (1100, 8 * 36), np.uint8)
    else:
        data = encode(WEIGHTS, kind)
    data = data.reshape(4, 275, -1)
    parts = {"m.weight": (kind, data), "m.scale": floats(*factors), "m.input_scale": floats(9)}
    tensors = opened(tmp_path, parts)
    assert list(tensors) == ["m.weight"]
    got = tensors["m.weight"].floats() / np.reshape(factors, (-1, 1, 1))
    want = gguf.dequantize(data, kind)
    # Q8_0 may clip a step off a weight that is opposite the largest, and its scale half a step.
    rounding = 1e-6 if name in ("F32", "BF16") else 1.5 * np.abs(want).max() / 128
    np.testing.assert_allclose(got, want, rtol=0, atol=rounding)


def test_the_scales_of_gemma_4s_router_are_left_for_its_family(tmp_path):
    parts = {
        "blk.0.ffn_gate_inp.weight": (Type.F32, WEIGHTS[:2]),
        "blk.0.ffn_gate_inp.scale": floats(*range(512)),
        "blk.0.ffn_down_exps.weight": (Type.Q4_0, encode(WEIGHTS.reshape(2, -1, 512), Type.Q4_0)),
        "blk.0.ffn_down_exps.scale": floats(2, 3),
    }
    tensors = opened(tmp_path, parts, "gemma4")
    assert list(tensors) == list(parts)
    assert tensors["blk.0.ffn_down_exps.weight"].format == "q4_0"
