from dataclasses import replace

import gguf
import numpy as np
import pytest

from backends.checkpoint.gguf.blocks import unpack
from backends.checkpoint.quantisation.formats import QUANTS
from backends.checkpoint.tensors import Tensor
from backends.cpu.device import CpuDevice
from tests.support.gguf_files import Type, bits_in_a_file, encode
from tests.support.targets import TARGETS, target_named

RNG = np.random.default_rng(0)
DEPTH = 512


def tensor(name, rows):
    kind = Type[name.upper()]
    raw = encode(RNG.normal(0, 0.1, (rows, DEPTH)).astype(np.float32), kind)
    chunks = [unpack(name, raw[:7]), unpack(name, raw[7:])]
    return Tensor((rows, DEPTH), name, lambda: iter(chunks)), gguf.dequantize(raw, kind)


def product(device, matrix, x):
    with device.step() as step:
        return step.run(lambda ops, rows: ops.linear(rows, matrix), x)


def whole_numbers(rows):
    """Activations that 8 bits hold exactly, with the extremes that could overflow a product."""
    x = RNG.integers(-127, 128, (rows, DEPTH)).astype(np.float32)
    x[:, ::32] = 127
    x[0], x[1] = 127, -127
    return x


@pytest.fixture(scope="module", params=["host", *TARGETS])
def device(request):
    return CpuDevice(2, target_named(request.param))


@pytest.mark.parametrize("name", QUANTS)
def test_the_integer_product_is_that_of_the_unpacked_weights(device, name):
    (packed, weights), x = tensor(name, 75), whole_numbers(71)
    got = product(device, device.matrix([packed]), x)
    np.testing.assert_allclose(got, x.astype(np.float64) @ weights.T, atol=2e-3)


@pytest.mark.parametrize("name", QUANTS)
def test_a_row_does_not_depend_on_its_neighbours(device, name):
    matrix, x = (
        device.matrix([tensor(name, 40)[0]]),
        RNG.normal(size=(71, DEPTH)).astype(np.float32),
    )
    alone = [product(device, matrix, x[row : row + 1])[0] for row in (0, 5, 63, 70)]
    np.testing.assert_array_equal(product(device, matrix, x)[[0, 5, 63, 70]], alone)


@pytest.mark.parametrize("name", QUANTS)
def test_an_embedding_is_read_back_exactly_from_the_packed_form(device, name):
    packed, weights = tensor(name, 75)
    matrix = device.matrix([packed])
    with device.step() as step:
        np.testing.assert_array_equal(step.embed(matrix, [74, 0, 33]), weights[[74, 0, 33]])
    panels = matrix.parts[0].panels.packed
    padded_rows = {3: 96, 5: 80}[len(panels)]  # panels have 32 rows or 16
    bits = panels.nbytes / padded_rows / DEPTH * 8
    assert bits == QUANTS[name].bits_per_weight
    assert bits <= bits_in_a_file(name) + 0.125


@pytest.mark.parametrize("name", ["q2_k", "q3_k", "q6_k"])
def test_an_outlier_coarsens_only_the_activations_of_its_group(device, name):
    (packed, weights), x = tensor(name, 40), whole_numbers(3)
    x.reshape(3, -1, 16)[:, 1::2] *= 2**-7
    got = product(device, device.matrix([packed]), x)
    np.testing.assert_allclose(got, x.astype(np.float64) @ weights.T, atol=2e-3)


def test_parts_of_different_formats_stack_with_their_bias(device):
    parts, weights = zip(tensor("q4_k", 40), tensor("q4_k", 9), tensor("q6_k", 21), strict=True)
    bias, x = RNG.normal(size=70).astype(np.float32), whole_numbers(3)
    got = product(device, device.matrix(parts, bias), x)
    np.testing.assert_allclose(
        got, x.astype(np.float64) @ np.concatenate(weights).T + bias, atol=2e-3
    )


def test_an_activation_that_is_not_a_number_is_not_rounded_away(device):
    x = whole_numbers(2)
    x[1, 77] = np.nan
    got = product(device, device.matrix([tensor("q8_0", 16)[0]]), x)
    assert np.isfinite(got[0]).all()
    assert np.isnan(got[1]).all()


@pytest.mark.parametrize("name", ["q8_0", "q4_k", "q6_k"])
def test_a_spiky_input_keeps_its_small_values(device, name):
    (packed, weights), x = tensor(name, 40), RNG.normal(size=(70, DEPTH)).astype(np.float32)
    x[:, ::32] = 300
    plain, spiky = (
        np.abs(
            product(device, device.matrix([packed], has_outliers=flag), x) - x @ weights.T
        ).mean()
        for flag in (False, True)
    )
    assert spiky < plain / 100


@pytest.mark.parametrize("name", QUANTS)
def test_the_largest_codes_and_activations_overflow_no_sum(device, name):
    blocks = unpack(
        name, encode(RNG.normal(0, 0.1, (16, DEPTH)).astype(np.float32), Type[name.upper()])
    )
    codes = np.arange(16) if blocks.quant.table else np.tile([0, 2**blocks.quant.bits - 1], 8)
    blocks = replace(
        blocks, codes=np.zeros_like(blocks.codes) + codes.astype(np.uint8)[:, None, None]
    )
    matrix = device.matrix([Tensor((16, DEPTH), name, lambda: iter([blocks]))])
    for x in (whole_numbers(2)[:1], whole_numbers(2)[1:], whole_numbers(7)):
        want = x.astype(np.float64) @ blocks.floats().T
        np.testing.assert_allclose(product(device, matrix, x), want, rtol=1e-5, atol=1e-2)


@pytest.mark.parametrize("rows", [1, 8, 200])
def test_the_thread_count_changes_no_bit_of_a_product(rows):
    packed, _ = tensor("q4_k", 75)
    x = RNG.normal(size=(rows, DEPTH)).astype(np.float32)
    one, many = (product(d, d.matrix([packed]), x) for d in (CpuDevice(1), CpuDevice(13)))
    np.testing.assert_array_equal(many, one)
