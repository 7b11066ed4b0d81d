from collections import Counter

import numpy as np
import pytest
import torch
import transformers

from backends.ops import sampling
from backends.protocol import SamplingParams
from backends.torch.sampler import Sampler
from tests.support.hardware import BACKENDS, flags_for

LOGITS = np.random.default_rng(0).normal(0, 2, 40).astype(np.float32)
DRAWS = 2000


@pytest.fixture(params=BACKENDS)
def answer(request):
    """A function from one row of logits and some picks to their choices, on each sampler."""
    flags = flags_for(request.param)

    def on_host(logits, row_params):
        return [sampling.choose(logits, params) for params in row_params]

    def on_torch(logits, row_params):
        rows = torch.tensor(logits, device=flags["device"]).repeat(len(row_params), 1)
        return [choice.wait() for choice in Sampler().sample(rows, row_params)]

    def on_mlx(logits, row_params):
        from backends.mlx import matrix, sampler

        rows = matrix.upload(np.tile(logits, (len(row_params), 1)))
        return [choice.wait() for choice in sampler.Results(rows, row_params).pending_tokens()]

    return {"cpu": on_host, "torch": on_torch, "mlx": on_mlx}[flags["backend"]]


@pytest.fixture
def choose(answer):
    """The pick has a neighbour that needs every stage of the sampler."""
    other = SamplingParams(bias={1: 2}, temperature=1, top_k=2, draw=0.5, logprobs=1)
    return lambda logits, params: answer(logits, [other, params])[1]


def shares(answer, **settings):
    row_params = [SamplingParams(draw=(i + 0.5) / DRAWS, **settings) for i in range(DRAWS)]
    counts = Counter(choice.token for choice in answer(LOGITS, row_params))
    return np.array([counts[token] / DRAWS for token in range(len(LOGITS))])


@pytest.mark.parametrize(
    ("settings", "processors"),
    [
        ({}, []),
        ({"top_k": 5}, [transformers.TopKLogitsWarper(5)]),
        ({"top_p": 0.7}, [transformers.TopPLogitsWarper(0.7)]),
        ({"min_p": 0.2}, [transformers.MinPLogitsWarper(0.2)]),
        (
            {"top_k": 9, "top_p": 0.8, "min_p": 0.05},
            [
                transformers.TopKLogitsWarper(9),
                transformers.TopPLogitsWarper(0.8),
                transformers.MinPLogitsWarper(0.05),
            ],
        ),
    ],
)
def test_draws_follow_the_distribution_that_transformers_gives(answer, settings, processors):
    penalised_tokens = list(range(0, 40, 3))
    first = [
        transformers.RepetitionPenaltyLogitsProcessor(1.4),
        transformers.TemperatureLogitsWarper(1.3),
    ]
    pipeline = transformers.LogitsProcessorList(first + processors)
    want = pipeline(torch.tensor([penalised_tokens]), torch.tensor(LOGITS)[None]).softmax(-1)[0]
    got = shares(
        answer,
        temperature=1.3,
        penalised_tokens=penalised_tokens,
        repetition_penalty=1.4,
        **settings,
    )
    np.testing.assert_allclose(got, want.numpy(), atol=1.01 / DRAWS)


@pytest.mark.parametrize("draw", [0.0, 1 - 2**-53])
@pytest.mark.parametrize(
    "narrow", [{"temperature": 1e-300}, {"temperature": 1e-40}, {"top_p": 0.0}, {"min_p": 1.0}]
)
def test_the_narrowest_settings_are_greedy(choose, narrow, draw):
    params = SamplingParams(**{"temperature": 1.0, **narrow}, draw=draw)
    assert choose(LOGITS, params).token == LOGITS.argmax()


def test_logprobs_are_from_before_every_adjustment(choose):
    choice = choose(LOGITS, SamplingParams(bias={3: 100}, temperature=0.5, top_k=2, logprobs=2))
    want = torch.tensor(LOGITS).log_softmax(-1)
    assert (choice.token, choice.logprob) == (3, pytest.approx(want[3].item(), abs=1e-5))
    assert [token for token, _ in choice.alternatives] == want.topk(2).indices.tolist()


def test_an_impossible_token_has_a_finite_logprob(choose):
    logits = np.array([0, -np.inf], np.float32)
    assert choose(logits, SamplingParams(forced=1, logprobs=0)).logprob == -9999


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_logits_that_are_not_finite_are_an_error(choose, bad):
    with pytest.raises(FloatingPointError):
        choose(np.array([0, bad], np.float32), SamplingParams())


def test_a_token_is_penalised_once_however_often_it_came_and_before_its_bias(choose):
    logits = np.array([8, 3, -1], np.float32)
    assert (
        choose(logits, SamplingParams(penalised_tokens=[0, 0, 0], repetition_penalty=2)).token == 0
    )
    assert (
        choose(
            logits, SamplingParams(penalised_tokens=[0, 0], repetition_penalty=2, bias={0: -1.5})
        ).token
        == 1
    )
