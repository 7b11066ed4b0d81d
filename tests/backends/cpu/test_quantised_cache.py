"""Keys and values in 8 bits."""

import numpy as np
import pytest

from backends.checkpoint.checkpoint import Source
from backends.cpu.device import CpuDevice
from backends.loader.families import build_runner
from backends.loader.open_checkpoint import open_checkpoint
from backends.ops.protocol import PageShape
from tests.support.contract import Feed, random_tokens
from tests.support.targets import TARGETS, target_named

TOKENS = random_tokens(150)


def load(folder, cache_type, target="host"):
    checkpoint = open_checkpoint(Source(str(folder)))
    return build_runner(checkpoint, CpuDevice(2, target_named(target), cache_type=cache_type))


@pytest.mark.parametrize("family", ["llama", "qwen3", "gemma4", "gpt-oss", "qwen3.5"])
@pytest.mark.parametrize("target", ["host", *TARGETS])
def test_it_is_near_the_float_cache_and_batch_invariant(tiny, family, target):
    model = load(tiny(family), "q8", target)
    whole = Feed(model, TOKENS).run()
    np.testing.assert_array_equal(Feed(model, TOKENS).run(1, 2, 60, 1, 1, 70, 15), whole)
    exact = Feed(load(tiny(family), "float32"), TOKENS).run()
    assert 1e-4 < np.median(np.abs(whole - exact)) < 0.02 * exact.std()


def test_a_shared_page_that_is_partly_filled_goes_on_exactly(tiny):
    model = load(tiny("llama"), "q8")
    first = Feed(model, TOKENS)
    whole = first.run()
    second = Feed(model, TOKENS)
    second.share(first, 85)
    np.testing.assert_array_equal(second.run(65), whole[85:])


@pytest.mark.parametrize("dim", [64, 96, 128, 256])
def test_it_takes_under_three_fifths_of_a_float16_cache(dim):
    shape = PageShape(layers=3, key_heads=2, dim=dim)
    q8, float32 = (CpuDevice(1, cache_type=kind).page_bytes(shape) for kind in ("q8", "float32"))
    assert q8 < 0.6 * float32 / 2
