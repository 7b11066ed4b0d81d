from collections import Counter

import numpy as np
import pytest
import torch
import transformers

from backends.protocol import Pick
from backends.sampling import choose

LOGITS = np.random.default_rng(0).normal(0, 2, 40).astype(np.float32)
DRAWS = 2000


def shares(**settings):
    picks = [Pick(draw=(i + 0.5) / DRAWS, **settings) for i in range(DRAWS)]
    counts = Counter(choose(LOGITS, pick).token for pick in picks)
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
def test_draws_follow_the_distribution_that_transformers_gives(settings, processors):
    repeated = list(range(0, 40, 3))
    first = [
        transformers.RepetitionPenaltyLogitsProcessor(1.4),
        transformers.TemperatureLogitsWarper(1.3),
    ]
    pipeline = transformers.LogitsProcessorList(first + processors)
    want = pipeline(torch.tensor([repeated]), torch.tensor(LOGITS)[None]).softmax(-1)[0]
    got = shares(temperature=1.3, repeated=repeated, repetition_penalty=1.4, **settings)
    np.testing.assert_allclose(got, want.numpy(), atol=1.01 / DRAWS)


@pytest.mark.parametrize("draw", [0.0, 1 - 2**-53])
@pytest.mark.parametrize(
    "narrow", [{"temperature": 1e-300}, {"temperature": 1e-40}, {"top_p": 0.0}, {"min_p": 1.0}]
)
def test_the_narrowest_settings_are_greedy(narrow, draw):
    pick = Pick(**{"temperature": 1.0, **narrow}, draw=draw)
    assert choose(LOGITS, pick).token == LOGITS.argmax()


def test_logprobs_are_from_before_every_adjustment():
    choice = choose(LOGITS, Pick(bias={3: 100}, temperature=0.5, top_k=2, logprobs=2))
    want = torch.tensor(LOGITS).log_softmax(-1)
    assert (choice.token, choice.logprob) == (3, pytest.approx(want[3].item(), abs=1e-5))
    assert [token for token, _ in choice.alternatives] == want.topk(2).indices.tolist()


def test_an_impossible_token_has_a_finite_logprob():
    logits = np.array([0, -np.inf], np.float32)
    assert choose(logits, Pick(forced=1, logprobs=0)).logprob == -9999


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_logits_that_are_not_finite_are_an_error(bad):
    with pytest.raises(FloatingPointError):
        choose(np.array([0, bad], np.float32), Pick())
