"""What a mixture of experts promises, beside the contract of every family."""

import json
import shutil

import numpy as np
import pytest

from backends.protocol import LoadError
from tests.support.checkpoints import (
    EXPERTS,
    decoder,
    reference_logprobs,
    reference_model,
    rewritten,
    save_checkpoint,
)
from tests.support.contract import Feed, load, random_tokens, step_together, table
from tests.support.hardware import BACKENDS

TOKENS = random_tokens(200)


@pytest.mark.parametrize("on", BACKENDS)
def test_an_expert_that_no_row_chooses_is_not_read(tiny, tmp_path, on):
    """The three that are left also get more rows than one block of a kernel holds."""

    def shun(tensors):
        for name, tensor in tensors.items():
            if name.endswith("router.bias"):
                tensor[[0, 3]] = -1000

    def spoil(tensors):
        for name, tensor in tensors.items():
            if ".experts." in name:
                tensor[[0, 3]] = np.nan

    shunned = rewritten(tiny("gpt-oss"), tmp_path / "shunned", shun)
    spoiled = rewritten(shunned, tmp_path / "spoiled", spoil)
    want = reference_logprobs(reference_model(shunned), TOKENS)
    np.testing.assert_allclose(Feed(load(spoiled, on=on), TOKENS).run(), want, atol=3e-4, rtol=0)


@pytest.mark.parametrize("on", BACKENDS)
def test_of_experts_with_equal_scores_the_first_are_chosen(tiny, tmp_path, on):
    def tie(tensors):
        for name, tensor in tensors.items():
            if ".router." in name:
                tensor.zero_()

    def prefer_the_first(tensors):
        for name, tensor in tensors.items():
            if name.endswith("router.bias"):
                tensor[:3] = 1

    tied = rewritten(tiny("gpt-oss"), tmp_path / "tied", tie)
    preferring = rewritten(tied, tmp_path / "preferring", prefer_the_first)
    got, want = (Feed(load(folder, on=on), TOKENS[:20]).run() for folder in (tied, preferring))
    np.testing.assert_allclose(got, want, atol=1e-4, rtol=0)


@pytest.mark.parametrize("level", ["q8", "q4"])
def test_packed_experts_give_the_same_bits_in_any_batch_and_on_any_threads(tmp_path, level):
    sizes = {"hidden_size": 256, "num_experts": 19, "num_experts_per_tok": 4}
    folder = save_checkpoint(tmp_path, decoder("qwen3_moe", **EXPERTS | sizes))
    backend = load(folder, threads=3, quantize=level)
    feeds = [Feed(backend, tokens) for tokens in (TOKENS, TOKENS[::-1], TOKENS[5:])]
    for counts in ((1, 1, 1), (99, 3, 1), (100, 150, 70)):
        step_together(*zip(feeds, counts, strict=True))
    alone = Feed(load(folder, threads=1, quantize=level), TOKENS).run()
    np.testing.assert_array_equal(table(feeds[0].choices), alone)
    expanded = Feed(load(folder, on="torch", quantize=level), TOKENS).run()
    assert np.median(abs(alone - expanded)) < 0.05 * expanded.std()


def test_more_experts_for_each_token_than_there_are_is_refused(tiny, tmp_path):
    for family, key in (("qwen3-moe", "num_experts_per_tok"), ("gemma4-moe", "top_k_experts")):
        folder = shutil.copytree(tiny(family), tmp_path / family)
        config = json.loads((folder / "config.json").read_text())
        (folder / "config.json").write_text(json.dumps(config | {key: 6}))
        with pytest.raises(LoadError, match="each token 6 of its 5 experts"):
            load(folder)
