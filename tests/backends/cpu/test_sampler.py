"""The kernel's logprobs are those of the sampler that defines them."""

import numpy as np
import pytest

from backends.cpu.buffers import PADDING
from backends.cpu.device import CpuDevice
from backends.ops.sampling import choose
from backends.protocol import SamplingParams

ROW_PARAMS = [
    SamplingParams(),
    SamplingParams(logprobs=0),
    SamplingParams(logprobs=5),
    SamplingParams(logprobs=2, ranks_only=True),
    SamplingParams(logprobs=5, ranks_only=True),
    SamplingParams(logprobs=100, ranks_only=True),
    SamplingParams(logprobs=2, forced=2),
    SamplingParams(logprobs=2, bias={1: 50}, temperature=1, draw=0.5),
]


@pytest.fixture(scope="module")
def sample():
    device = CpuDevice(threads=2)

    def sample_padded(logits, row_params):
        padded = np.pad(logits, [(0, 0), (0, PADDING)], constant_values=np.nan)
        with device.step() as step:
            return [token.wait() for token in step.sample(padded[:, :-PADDING], row_params)]

    return sample_padded


def random_logits(width):
    """With many ties, and an impossible token."""
    logits = np.random.default_rng(width).normal(0, 3, (len(ROW_PARAMS), width)).round()
    logits[:, 2] = -np.inf
    return logits.astype(np.float32)


@pytest.mark.parametrize("width", [3, 16, 64, 271, 5000])
def test_tokens_and_logprobs_are_those_of_the_plain_sampler(sample, width):
    logits = random_logits(width)
    for row, params, got in zip(logits, ROW_PARAMS, sample(logits, ROW_PARAMS), strict=True):
        want = choose(row, params)
        assert got.token == want.token
        assert got.logprob == pytest.approx(want.logprob, abs=1e-5)
        assert list(dict(got.alternatives)) == list(dict(want.alternatives))
        assert dict(got.alternatives) == pytest.approx(dict(want.alternatives), abs=1e-5)
        assert params.ranks_only or got == want
        assert sample(row[None], [params]) == [got]


@pytest.mark.parametrize("place", [0, 100, 270])
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_logits_that_are_not_finite_are_an_error(sample, bad, place):
    logits = random_logits(271)[:1]
    logits[0, place] = bad
    with pytest.raises(FloatingPointError):
        sample(logits, [SamplingParams(logprobs=5, ranks_only=True)])
