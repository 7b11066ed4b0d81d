"""Every tensor of a file is read, or is known to be spare, or the file is refused."""

import json

import numpy as np
import pytest
import torch

from backends.checkpoint.checkpoint import Source
from backends.loader.open_checkpoint import open_checkpoint
from backends.models.registry import convert_gguf
from backends.protocol import LoadError
from tests.support.checkpoints import reference_logprobs, reference_model, rewritten
from tests.support.contract import Feed, load, random_tokens
from tests.support.hardware import BACKENDS

TOKENS = random_tokens(30)
GGUF_METADATA = {
    "general.architecture": "qwen3",
    "qwen3.block_count": 1,
    "qwen3.context_length": 64,
    "qwen3.embedding_length": 96,
    "qwen3.attention.head_count": 2,
    "qwen3.attention.layer_norm_rms_epsilon": 1e-5,
}


def with_extra(source, folder, *names):
    return rewritten(source, folder, lambda t: t.update({name: torch.ones(4) for name in names}))


@pytest.mark.parametrize("on", BACKENDS)
def test_a_tensor_that_nothing_reads_refuses_the_file(tiny, tmp_path, on):
    name = "model.layers.1.mlp.down_proj.gain"
    with pytest.raises(LoadError, match=f"no use for {name}"):
        load(with_extra(tiny("llama"), tmp_path / "extra", name), on=on)


def test_a_config_with_too_few_layers_is_refused(tiny, tmp_path):
    folder = with_extra(tiny("llama"), tmp_path / "short")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"num_hidden_layers": 1}))
    with pytest.raises(LoadError, match=r"model\.layers\.1\.input_layernorm.* and 6 more"):
        load(folder)


@pytest.mark.parametrize(
    ("family", "name"),
    [
        ("llama", "model.layers.0.self_attn.rotary_emb.inv_freq"),
        ("llama", "model.layers.0.self_attn.rotary_emb.cos_cached"),
        ("qwen3.5", "mtp.fc.weight"),
        ("qwen3.5", "model.language_model.visual.pos_embed.weight"),
        ("gemma4", "model.layers.3.self_attn.k_proj.weight"),
        ("gemma4", "model.audio_tower.output_proj.bias"),
        ("t5", "decoder.block.0.layer.1.EncDecAttention.relative_attention_bias.weight"),
    ],
)
def test_a_spare_tensor_changes_nothing(tiny, tmp_path, family, name):
    got = Feed(load(with_extra(tiny(family), tmp_path / "spare", name)), TOKENS).run()
    np.testing.assert_array_equal(got, Feed(load(tiny(family)), TOKENS).run())


def test_a_tied_head_is_held_once_if_it_is_a_copy_and_is_used_if_it_is_not(tiny, tmp_path):
    def copy(tensors):
        tensors["lm_head.weight"] = tensors["model.embed_tokens.weight"].clone()

    def train(tensors):
        tensors["lm_head.weight"][-1] *= -3

    copied = rewritten(tiny("llama"), tmp_path / "copied", copy)
    assert "lm_head.weight" not in open_checkpoint(Source(str(copied))).tensors
    trained = rewritten(copied, tmp_path / "trained", train)
    want = reference_logprobs(reference_model(trained), TOKENS)
    assert abs(want - reference_logprobs(reference_model(copied), TOKENS)).max() > 1
    np.testing.assert_allclose(Feed(load(trained), TOKENS).run(), want, atol=2e-4, rtol=0)


@pytest.fixture
def gguf_tensors(tiny):
    tensors = open_checkpoint(Source(str(tiny("llama")))).tensors
    return {"token_embd.weight": tensors["model.embed_tokens.weight"]}


def test_a_gguf_setting_that_the_family_does_not_use_is_named(gguf_tensors, caplog):
    convert_gguf(GGUF_METADATA | {"qwen3.vocab_size": 271, "qwen3.expert_count": 0}, gguf_tensors)
    assert not caplog.text
    convert_gguf(GGUF_METADATA | {"qwen3.attention.clamp_kqv": 8.0}, gguf_tensors)
    assert "qwen3.attention.clamp_kqv" in caplog.text


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"qwen3.attention.causal": False}, "looks both ways"),
        ({"qwen3.expert_count": 8}, "with experts are not supported"),
        ({"qwen3.context_length": None}, r"lacks the setting qwen3\.context_length"),
    ],
)
def test_a_gguf_file_that_would_run_wrongly_is_refused(gguf_tensors, change, message):
    metadata = {key: value for key, value in (GGUF_METADATA | change).items() if value is not None}
    with pytest.raises(LoadError, match=message):
        convert_gguf(metadata, gguf_tensors)
