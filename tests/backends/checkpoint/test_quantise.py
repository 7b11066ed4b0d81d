import gguf
import numpy as np
import pytest

from backends.checkpoint.checkpoint import Source
from backends.checkpoint.quantisation.formats import QUANTS
from backends.checkpoint.quantisation.quantise import quantise_all, quantised
from backends.checkpoint.tensors import Tensor, Tensors
from backends.loader.open_checkpoint import open_checkpoint
from backends.protocol import LoadError
from tests.support.contract import load

WEIGHTS = np.random.default_rng(0).standard_t(5, (64, 512)).astype(np.float32) / 20


def rounded(weights, name):
    return quantised(
        Tensor(weights.shape, "float32", lambda: iter([weights])), QUANTS[name]
    ).floats()


@pytest.mark.parametrize(
    ("ours", "plain"), [("q8_0", "Q8_0"), ("q5_0", "Q5_0"), ("q4_k", "Q4_1"), ("q5_k", "Q5_1")]
)
def test_rounding_loses_less_than_the_plain_method_of_as_many_bits(ours, plain):
    kind = gguf.GGMLQuantizationType[plain]
    theirs = gguf.dequantize(gguf.quantize(WEIGHTS, kind), kind)
    margin = 1.05 if ours == "q8_0" else 1.0  # 8 bits are rounded plainly here too
    assert np.linalg.norm(rounded(WEIGHTS, ours) - WEIGHTS) < margin * np.linalg.norm(
        theirs - WEIGHTS
    )


@pytest.mark.parametrize("name", ["q8_0", "q5_0", "q4_k"])
@pytest.mark.parametrize("value", [0.0, 0.25, -3.0])
def test_a_constant_row_survives(name, value):
    np.testing.assert_allclose(
        rounded(np.full((1, 256), value, np.float32), name), value, rtol=2e-3
    )


@pytest.mark.parametrize(
    ("level", "precision"), [(None, "float32"), ("q8", "q8_0"), ("q4", "q4_k+q5_k+q8_0")]
)
def test_nothing_is_quantised_unasked(tiny, level, precision):
    assert (
        open_checkpoint(Source(str(tiny("madlad")), quantize=level)).tensors.precision()
        == precision
    )


def test_a_library_model_cannot_be_quantised(tiny):
    with pytest.raises(LoadError, match="from unquantised"):
        load(tiny("olmo3"), quantize="q8")


@pytest.mark.parametrize(
    ("name", "shape", "held"),
    [
        ("mlp.experts.gate_up_proj.weight", (2, 32, 512), "q4_k"),
        ("mlp.experts.down_proj.weight", (2, 32, 512), "q5_k"),
        ("mlp.experts.up_proj.weight", (2, 512, 32), "q5_0"),
        ("mlp.gate_proj.weight", (64, 512), "q4_k"),
        ("conv.in_proj.weight", (64, 512), "q4_k"),
        ("mlp.experts.up_proj.weight", (2, 1024, 16), "float32"),
        ("mlp.experts.down_proj.bias", (64, 512), "float32"),
        ("mlp.gate.weight", (64, 512), "float32"),
        ("feed_forward.gate.weight", (64, 512), "float32"),
        ("mlp.router.weight", (64, 512), "float32"),
        ("router.proj.weight", (64, 512), "float32"),
        ("mlp.shared_expert_gate.weight", (64, 512), "float32"),
        ("linear_attn.conv1d.weight", (1024, 1, 32), "float32"),
    ],
)
def test_experts_are_quantised_but_not_routers_biases_or_convolutions(name, shape, held):
    weights = WEIGHTS.reshape(shape)
    stored = Tensor(shape, "float32", lambda: iter([weights.reshape(-1, shape[-1])]))
    (tensor,) = quantise_all(Tensors({f"model.layers.0.{name}": stored}), "q4").values()
    assert tensor.format == held
    assert np.linalg.norm(tensor.floats() - weights) < np.linalg.norm(weights) / 10


@pytest.mark.parametrize("size", [1e-2, 1e-3, 1e-4])
def test_the_largest_of_tiny_weights_is_not_clipped(size):
    weights = WEIGHTS * size
    float16_spacing = 2**-24
    steps = np.abs(weights.reshape(-1, 32)).max(1) / 128 + float16_spacing
    errors = np.abs(rounded(weights, "q8_0") - weights).reshape(-1, 32).max(1)
    assert (errors <= 1.5 * steps).all()
