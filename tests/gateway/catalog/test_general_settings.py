"""A setting for all models keeps none from being served. A model's own is honoured or refused."""

import pytest

from backends.protocol import LoadError
from gateway.catalog.catalog import load_catalog
from gateway.settings import ModelEntry, Settings


def load(*models, backend="cpu", **settings):
    entries = [model if isinstance(model, ModelEntry) else str(model) for model in models]
    return load_catalog(entries, Settings(backend=backend, **settings)).models


def test_quantize_is_for_the_models_that_can_take_it(tiny, tiny_embedder, caplog):
    models = load(tiny("llama"), tiny_embedder("bert"), tiny("gpt2"), quantize="q8")
    assert [model.info.precision.startswith("q8_0") for model in models] == [True, True, False]
    assert caplog.text.count("is passed over") == 1
    assert "--quantize is passed over for gpt2: it runs on the fallback" in caplog.text


def test_a_context_length_is_for_the_models_that_reach_it(tiny, tiny_embedder, caplog):
    models = tiny("llama"), tiny_embedder("bert")
    assert [model.context for model in load(*models, context_length=100)] == [100, 100]
    assert [model.context for model in load(*models, context_length=200)] == [200, 150]
    assert "200 is over its limit of 150" in caplog.text
    assert [model.context for model in load(*models, context_length=9999)] == [512, 150]


def test_a_general_context_length_gives_way_to_the_cache_memory(tiny):
    (model,) = load(tiny("llama"))
    memory = model.cache_bytes(128)
    model, _ = load(tiny("llama"), tiny("qwen3"), cache_memory=memory, context_length=200)
    assert model.context == 128


def test_float16_is_passed_over_for_the_models_that_overflow(tiny, tiny_embedder):
    folders = tiny_embedder("bert"), tiny_embedder("gemma"), tiny("t5")
    models = load(*folders, backend="torch", device="cpu", dtype="float16")
    assert [model.info.dtype for model in models] == ["float16", "float32", "float32"]


def test_settings_for_replies_are_passed_over_for_an_embedder(tiny, tiny_embedder, caplog):
    load(tiny_embedder("bert"), draft_model=str(tiny("llama")), temperature=0.5)
    assert "--draft-model is passed over" in caplog.text
    assert "--temperature is passed over" in caplog.text


def test_a_draft_model_is_passed_over_for_a_model_that_cannot_use_it(tiny, caplog):
    model, _ = load(tiny("gpt2"), tiny("qwen3"), draft_model=str(tiny("llama")))
    assert model.draft_model is None
    assert "--draft-model is passed over for gpt2" in caplog.text


@pytest.mark.parametrize(
    ("own", "message"),
    [
        ({"context_length": 151}, "151 is over its limit of 150"),
        ({"dtype": "float16"}, "--dtype is passed over for gemma: it would overflow in float16"),
        ({"max_tokens": 5}, "--max-tokens is passed over for gemma: it writes no text"),
    ],
)
def test_an_embedders_table_of_the_first_release_still_starts(tiny_embedder, caplog, own, message):
    (model,) = load(ModelEntry(model=str(tiny_embedder("gemma")), alias="gemma", **own))
    assert (model.context, model.info.dtype) == (150, "float32")
    assert message in caplog.text


def test_a_chat_models_own_setting_is_refused(tiny):
    with pytest.raises(LoadError, match="no embedding model; leave out --query-prompt"):
        load(ModelEntry(model=str(tiny("llama")), query_prompt="query: "), tiny("qwen3"))


def test_a_flag_is_the_own_setting_of_the_only_chat_model(tiny):
    with pytest.raises(LoadError, match=r"on the fallback.*leave out --quantize"):
        load(tiny("gpt2"), quantize="q8")


def test_an_8_bit_cache_is_for_the_decoders_on_the_cpu_kernels(tiny, tiny_embedder, caplog):
    folders = tiny("llama"), tiny("t5"), tiny("gpt2"), tiny_embedder("bert")
    models = load(*folders, quantize_cache="q8")
    assert [model.info.quantised_cache for model in models] == [True, False, False, False]
    assert caplog.text.count("--quantize-cache is passed over") == 3
    (plain,) = load(tiny("llama"))
    assert models[0].cache_bytes(500) < plain.cache_bytes(500) / 3
    assert models[0].fingerprint != plain.fingerprint


def test_an_8_bit_cache_is_refused_on_another_backend(tiny):
    with pytest.raises(LoadError, match=r"only the CPU kernels .* leave out --quantize-cache"):
        load(tiny("llama"), backend="torch", quantize_cache="q8")
