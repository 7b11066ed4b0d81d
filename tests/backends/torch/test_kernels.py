"""Each kernel against the plain ops in float32, and against itself in other batches."""

import pytest

from tests.support.hardware import HAS_CUDA, KERNEL_DEVICE

pytest.importorskip("triton")

from backends.checkpoint.quantisation.formats import QUANTS
from backends.ops.protocol import Heads
from backends.torch.kernels import cases, checks
from backends.torch.kernels.device import TritonDevice

FEW_ROWS = checks.CHUNKS if HAS_CUDA else ((1, 0), (18, 3))
# More than a product spreads its splits for, and more keys than one split of attention takes.
MANY_ROWS = checks.CHUNKS if HAS_CUDA else ((1, 0), (255, 0), (1, 3), (6, 0))


def assert_right(case, chunks, dtype="float32"):
    result = checks.check(case, TritonDevice.on(KERNEL_DEVICE, dtype), KERNEL_DEVICE, chunks)
    assert result.accurate, result
    assert result.invariant


def name(case):
    return getattr(case, "name", None)


@pytest.mark.parametrize("form", QUANTS)
def test_a_packed_product_and_its_embedding(form):
    inputs = 256 if QUANTS[form].has_multipliers else 160  # the last step is part padding
    assert_right(cases.product_case([form], 131, inputs), FEW_ROWS)


@pytest.mark.parametrize(
    "case",
    [
        cases.product_case(["bfloat16"], 271, 1171, residual=True),
        cases.product_case(["q4_k", "q6_k", "bfloat16"], 7, 256, residual=True),
        cases.product_case(["q4_k"], 71, 1280),
        cases.norm_case(73),
        cases.activation_case("silu", 1150, gated=True),
        cases.activation_case("gelu_tanh", 138, gated=True),
        cases.activation_case("relu", 135, gated=False),
        cases.softcap_case(1031),
    ],
    ids=name,
)
def test_ops_on_rows(case):
    assert_right(case, MANY_ROWS)


@pytest.mark.parametrize(
    "case",
    [
        cases.attention_case(Heads(7, 1, 64), rotary_dim=64),
        cases.attention_case(Heads(2, 2, 96), rotary_dim=72),
        cases.attention_case(Heads(4, 2, 128), rotary_dim=128, norms=True),
        cases.attention_case(Heads(2, 1, 256), window=70, rotary_dim=256, norms=True),
        cases.bias_case(Heads(3, 3, 64), causal=True),
        cases.bias_case(Heads(2, 2, 128), causal=False),
        cases.cross_attention_case(Heads(2, 2, 96)),
    ],
    ids=name,
)
def test_attention(case):
    assert_right(case, MANY_ROWS, "float16")


def test_attention_deals_each_split_keys_more_than_once():
    case = cases.attention_case(Heads(1, 1, 16), window=300)
    assert_right(case, ((4090,), (1,), (270,), (1,)), "float16")


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_sixteen_bit_products(dtype):
    assert_right(cases.product_case(["q6_k", "bfloat16"], 71, 256), FEW_ROWS, dtype)


def test_a_check_sees_a_result_that_follows_the_batch():
    def stage(ops, x):
        return ops.scale(x, 1 + 1e-6 * (x.shape[-2] > 1))

    case = cases.Case("drift", 64, lambda _: stage)
    result = checks.check(case, TritonDevice.on(KERNEL_DEVICE, "float32"), KERNEL_DEVICE, FEW_ROWS)
    assert result.accurate
    assert not result.invariant
