"""Attention over more positions than one split holds."""

import numpy as np
import pytest

from backends.checkpoint.checkpoint import Source
from backends.cpu.arguments import SPLIT
from backends.cpu.device import CpuDevice
from backends.loader.families import build_runner
from backends.loader.open_checkpoint import open_checkpoint
from tests.support.checkpoints import FAMILIES, reference_logprobs, reference_model, save_checkpoint
from tests.support.contract import Feed, random_tokens, step_together

TOKENS = random_tokens(3 * SPLIT + 30)
LONG = {"max_position_embeddings": 4 * SPLIT}
MODELS = {
    "one KV head": FAMILIES["qwen3"] | LONG,
    "a window within a split": FAMILIES["mistral"] | LONG,
    "a window over splits, and sinks": FAMILIES["gpt-oss"] | {"sliding_window": 2 * SPLIT + 9},
    "a position bias, and a source": FAMILIES["t5"],
}
# Single tokens on both sides of a split's edge, and blocks that lie across one.
CHUNKS = (SPLIT - 1, 1, 1, SPLIT - 6, 11, SPLIT - 7, 1, 1, 1, 16, 11, 1)


@pytest.fixture(scope="module", params=MODELS)
def folder(request, tmp_path_factory):
    return save_checkpoint(tmp_path_factory.mktemp("splits"), MODELS[request.param])


def load(folder, threads, cache_type="float32"):
    checkpoint = open_checkpoint(Source(str(folder)))
    return build_runner(checkpoint, CpuDevice(threads, cache_type=cache_type))


def test_it_equals_transformers(folder):
    feed = Feed(load(folder, 2), TOKENS)
    want = reference_logprobs(reference_model(folder), feed.tokens, source=TOKENS)
    np.testing.assert_allclose(feed.run(*CHUNKS), want, atol=2e-4, rtol=0)


@pytest.mark.parametrize("cache_type", ["float32", "q8"])
def test_sharing_the_positions_among_tasks_changes_no_bit(folder, cache_type):
    one_task = Feed(load(folder, 1, cache_type), TOKENS).run(SPLIT, SPLIT, SPLIT, 30)
    many_tasks = Feed(load(folder, 5, cache_type), TOKENS).run(*CHUNKS)
    np.testing.assert_array_equal(many_tasks, one_task)


def test_a_short_neighbour_and_a_long_one_do_not_affect_each_other(folder):
    model = load(folder, 3)
    feeds = [Feed(model, TOKENS), Feed(model, TOKENS[:9])]
    feeds[0].run(SPLIT, SPLIT, SPLIT)
    for counts in ((1, 7), (1, 1), (28, 1)):
        step_together(*zip(feeds, counts, strict=True))
    for feed, tokens in zip(feeds, (TOKENS, TOKENS[:9]), strict=True):
        alone = Feed(model, tokens)
        alone.run(*[SPLIT] * -(-len(tokens) // SPLIT))
        assert feed.choices == alone.choices
