"""Each kernel against the plain ops in float32, and against itself in other batches."""

import pytest
import torch

from tests.support.hardware import HAS_CUDA, KERNEL_DEVICE

pytest.importorskip("triton")

from backends.checkpoint.quantisation.formats import QUANTS
from backends.ops.protocol import Heads, Routing
from backends.torch.kernels import cases, checks, product
from backends.torch.kernels.device import TritonDevice
from backends.torch.kernels.gpu import Gpu
from backends.torch.recurrent import StateStore

FEW_ROWS = checks.CHUNKS if HAS_CUDA else ((1, 0), (18, 3))
# More than a product spreads its splits for, and more keys than one split of attention takes.
MANY_ROWS = checks.CHUNKS if HAS_CUDA else ((1, 0), (255, 0), (1, 3), (6, 0))

# A ring goes round, and a chunk's new inputs take the places of those that it replays.
RING_ROWS = checks.CHUNKS if HAS_CUDA else ((1, 0), (1, 2), (18, 1), (1, 0), (9, 3), (2, 0))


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
        cases.layer_norm_case(73),
        cases.activation_case("silu", 1150, gated=True),
        cases.activation_case("gelu_tanh", 138, gated=True),
        cases.activation_case("relu", 135, gated=False),
        cases.softcap_case(1031),
        cases.gate_case("silu", 70, gates=70),
        cases.gate_case("sigmoid", 70, gates=1),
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
        cases.sinks_case(Heads(4, 2, 32)),
        cases.picture_case(Heads(2, 1, 32), window=70),
        cases.encoder_case(Heads(1, 1, 72), window=70),
    ],
    ids=name,
)
def test_attention(case):
    assert_right(case, MANY_ROWS, "float16")


def test_heads_of_512_with_normed_values_and_shared_keys():
    assert_right(cases.shared_keys_case(Heads(3, 1, 512)), FEW_ROWS, "float16")


def test_attention_deals_each_split_keys_more_than_once():
    case = cases.attention_case(Heads(1, 1, 16), window=300)
    assert_right(case, ((4090,), (1,), (270,), (1,)), "float16")


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_sixteen_bit_products(dtype):
    assert_right(cases.product_case(["q6_k", "bfloat16"], 71, 256), FEW_ROWS, dtype)


@pytest.mark.parametrize("forms", cases.format_triples(), ids="+".join)
def test_packed_experts(forms):
    assert_right(cases.experts_case(forms, Routing(2, 1), 256, 256, "gelu_tanh"), FEW_ROWS)


def test_experts_with_splits_in_every_product():
    routing = Routing(2, 2, "sigmoid", normalise=False)
    for width, inner in ((1056, 32), (32, 1056)):
        forms = ["bfloat16"] * 3
        assert_right(cases.experts_case(forms, routing, width, inner, biases=True), FEW_ROWS)


def test_experts_in_the_tiles_of_a_card(monkeypatch):
    """There an expert's rows make several groups."""
    monkeypatch.setattr(product, "INTERPRETED", False)
    case = cases.experts_case(("bfloat16", "q4_0", "q8_0"), Routing(3, 2), 96, 32, cases.SWIGLU)
    assert_right(case, ((2, 1), (50, 3), (0, 210)), "float16")


@pytest.mark.parametrize(
    "case",
    [
        cases.convolution_case(4, 531, "silu", bias=False),
        cases.convolution_case(10, 40, "identity", bias=True),
        cases.convolution_case(1, 16, "identity", bias=False),
        cases.delta_rule_case(2, 4, 128, 40),
        cases.delta_rule_case(3, 9, 24, 16, tiled=True),
    ],
    ids=name,
)
def test_recurrent_ops_on_a_state_that_begins_as_garbage(case, monkeypatch):
    states = []
    allocate = StateStore.allocate

    @torch.inference_mode()
    def allocate_nans(store):
        page = allocate(store)
        states.append(store.states[page].fill_(torch.nan))
        return page

    monkeypatch.setattr(StateStore, "allocate", allocate_nans)
    assert_right(case, RING_ROWS)
    assert torch.stack(states)[:, : cases.EARLIER_FLOATS].isnan().all()


def test_a_check_sees_a_result_that_follows_the_batch():
    def stage(ops, x):
        return ops.scale(x, 1 + 1e-6 * (x.shape[-2] > 1))

    case = cases.Case("drift", 64, lambda _: stage)
    result = checks.check(case, TritonDevice.on(KERNEL_DEVICE, "float32"), KERNEL_DEVICE, FEW_ROWS)
    assert result.accurate
    assert not result.invariant


def test_the_trial_runs_an_encoders_attention_with_and_without_a_limit_on_registers():
    encoders = [case for case in cases.trial_cases() if case.name.startswith("encoder")]
    launches = checks.launches_of(encoders, Gpu(torch.device("meta"), torch.bfloat16))
    limits = {each.arguments["maxnreg"] for each in launches if "maxnreg" in each.arguments}
    assert limits == {None, 255}
