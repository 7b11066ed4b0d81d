"""The newer families in the types that Metal runs them in."""

import numpy as np
import pytest

from tests.support.checkpoints import FAMILIES, reference_logprobs, reference_model, save_checkpoint
from tests.support.contract import Feed, load, random_tokens, step_together, table

mx = pytest.importorskip("mlx.core")

SEQUENCES = [random_tokens(length, seed=length) for length in (30, 12)]


def assert_close_to_float32(folder, dtype, monkeypatch):
    """A prompt, a shared step and a lone step, so that each way to attend is taken."""
    from backends.mlx.device import MlxStep

    logit_types = set()
    sample = MlxStep.sample

    def noting_the_type(step, logits, row_params):
        logit_types.add(logits.dtype)
        return sample(step, logits, row_params)

    monkeypatch.setattr(MlxStep, "sample", noting_the_type)
    backend = load(folder, on="mlx", dtype=dtype)
    feeds = [Feed(backend, tokens) for tokens in SEQUENCES]
    step_together(*((feed, len(feed.tokens) - 2) for feed in feeds))
    step_together(*((feed, 1) for feed in feeds))
    reference = reference_model(folder)
    for feed in feeds:
        feed.run(1)
        want = reference_logprobs(reference, feed.tokens)
        errors = abs(table(feed.choices) - want).mean(1) / want.std()
        # Rounding may change a row's experts, so single rows can be far off.
        assert np.median(errors) < 0.05
        assert errors[-2:].max() < 0.2
    assert logit_types == {getattr(mx, dtype)}, "an op has promoted the activations"


@pytest.mark.parametrize(
    ("family", "dtype"),
    [
        ("qwen3.5-moe", "bfloat16"),
        ("gpt-oss", "bfloat16"),
        ("lfm2-moe", "bfloat16"),
        ("ministral3", "float16"),
    ],
)
def test_a_family_keeps_its_type_and_stays_close_to_float32(tiny, monkeypatch, family, dtype):
    assert_close_to_float32(tiny(family), dtype, monkeypatch)


@pytest.mark.parametrize("has_kernels", [False, True])
def test_so_does_gemma4_with_its_real_heads(request, tmp_path, monkeypatch, has_kernels):
    if has_kernels:
        request.getfixturevalue("on_kernels")
    settings = FAMILIES["gemma4"] | {"head_dim": 256, "global_head_dim": 512}
    assert_close_to_float32(save_checkpoint(tmp_path, settings), "float16", monkeypatch)
