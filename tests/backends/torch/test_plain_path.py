"""torch's own ops, for a card that cannot run the kernels."""

import logging

import pytest
import torch

from backends.cache.kinds import PAGE
from backends.ops.protocol import PageShape
from backends.system.hardware import Hardware
from backends.torch import arena, attention
from gateway.catalog.catalog import load_catalog
from gateway.settings import ModelEntry, Settings
from tests.support.checkpoints import reference_logprobs, reference_model
from tests.support.contract import Feed, load, random_tokens

TOKENS = random_tokens(90)


def quantised(folder, monkeypatch, free, models=1, **settings):
    monkeypatch.setattr(Hardware, "free_memory", lambda _: free)
    entries = [ModelEntry(model=str(folder), alias=f"m{index}") for index in range(models)]
    options = Settings(backend="torch", device="cpu", quantize="q8", **settings)
    return load_catalog(entries, options).entries[0]


def test_weights_are_expanded_only_where_they_fit_and_the_log_says_which(tiny, monkeypatch, caplog):
    caplog.set_level(logging.INFO)
    roomy = quantised(tiny("madlad"), monkeypatch, 2**30)
    assert roomy.model.backend.info.backend == "torch (cpu) expanded"
    assert "has its weights expanded" in caplog.text

    tight = quantised(tiny("madlad"), monkeypatch, roomy.size * 2)
    assert tight.model.backend.info.backend == "torch (cpu)"
    assert "has no room to expand" in caplog.text
    assert 3 < roomy.size / tight.size < 4
    got, want = (Feed(entry.model.backend, TOKENS).run() for entry in (roomy, tight))
    assert got == pytest.approx(want, abs=1e-4)


@pytest.mark.parametrize("claim", ["models", "cache_memory", "model_memory"])
def test_expanding_takes_nothing_that_was_asked_for(tiny, monkeypatch, claim):
    size = quantised(tiny("madlad"), monkeypatch, 2**30).size
    assert quantised(tiny("madlad"), monkeypatch, 4 * size).size == size
    claims = {"models": 2, "cache_memory": size, "model_memory": size // 2}
    assert quantised(tiny("madlad"), monkeypatch, 4 * size, **{claim: claims[claim]}).size < size


def test_expanding_one_model_keeps_out_no_other(tiny):
    small = ModelEntry(model=str(tiny("llama")), quantize="q8")
    large = ModelEntry(model=str(tiny("madlad")))
    options = Settings(backend="torch", device="cpu")
    expanded, other = load_catalog([small, large], options).entries
    options = Settings(backend="torch", device="cpu", model_memory=expanded.size + other.size - 1)
    assert len(load_catalog([small, large], options).models) == 2


def test_cudnn_makes_no_plans(tiny):
    torch.backends.cuda.enable_cudnn_sdp(True)
    load(tiny("llama"), on="torch")
    assert not torch.backends.cuda.cudnn_sdp_enabled()


def test_with_cudas_attention_no_chunk_of_a_prompt_has_a_mask(tiny, monkeypatch):
    feed = Feed(load(tiny("llama3"), on="torch"), TOKENS)
    want = reference_logprobs(reference_model(tiny("llama3")), feed.tokens)
    masks, attend = [], attention.scaled_dot_product_attention

    def spy(queries, keys, values, mask=None, **options):
        masks.append(type(mask).__name__)
        return attend(queries, keys, values, mask, **options)

    monkeypatch.setattr(attention, "scaled_dot_product_attention", spy)
    monkeypatch.setattr(attention, "_has_lower_right_attention", lambda _: True)
    assert feed.run(40, 1, 49) == pytest.approx(want, abs=2e-4)
    assert set(masks) == {"NoneType", "CausalBias"}


def test_a_cards_arena_holds_32k_tokens_before_it_is_reallocated(monkeypatch):
    empty = torch.empty
    monkeypatch.setattr(torch, "empty", lambda *shape, **_: empty(*shape, device="meta"))
    store = arena.TorchArena(PageShape(2, 2, 16), torch.device("cuda"), torch.bfloat16)
    store.grow(2**40)
    assert store.capacity * PAGE == 32_768
