import gguf
import numpy as np
import pytest

from backends.checkpoint.checkpoint import Source
from backends.checkpoint.quantisation.formats import QUANTS
from backends.checkpoint.quantisation.quantise import quantised
from backends.checkpoint.tensors import Tensor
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
