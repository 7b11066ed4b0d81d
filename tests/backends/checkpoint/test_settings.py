"""Settings that real files hold in an unusual place or spelling."""

import json
import math
import shutil

import numpy as np
import pytest

from backends.checkpoint.hub.folder import WEIGHT_INDEX, read_json
from backends.checkpoint.yarn import with_yarn_context
from gateway.catalog.catalog import load_catalog
from gateway.engine.job import Sampling
from gateway.settings import Settings
from tests.support.checkpoints import (
    decoder,
    reference_logprobs,
    reference_model,
    rope,
    save_checkpoint,
)
from tests.support.contract import Feed, load, random_tokens
from tests.support.gguf_files import llama_cpp_file
from tests.support.hardware import HAS_MLX

QWENS_EDIT = {"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 32}
EXPERTS = {"n_routed_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
FALLBACK_FAMILIES = {
    "glm-4.7-flash": decoder(
        "glm4_moe_lite",
        **EXPERTS,
        num_key_value_heads=4,
        kv_lora_rank=32,
        q_lora_rank=32,
        qk_rope_head_dim=16,
        qk_nope_head_dim=16,
        v_head_dim=16,
    ),
    "granite-4.0-h": decoder(
        "granitemoehybrid",
        layer_types=["mamba", "attention"],
        mamba_n_heads=6,
        mamba_d_head=32,
        mamba_d_state=16,
        mamba_chunk_size=16,
        num_local_experts=4,
        shared_intermediate_size=32,
        attention_multiplier=0.2,
        position_embedding_type="nope",
    ),
    "nemotron-3": decoder(
        "nemotron_h",
        **EXPERTS,
        hybrid_override_pattern="M*E",
        num_hidden_layers=3,
        head_dim=24,
        mamba_num_heads=4,
        mamba_head_dim=32,
        ssm_state_size=16,
        n_groups=1,
        chunk_size=16,
        moe_shared_expert_intermediate_size=32,
    ),
}


def edit_config(folder, **changes):
    config = json.loads((folder / "config.json").read_text()) | changes
    kept = {key: value for key, value in config.items() if value is not None}
    (folder / "config.json").write_text(json.dumps(kept))


def test_infinity_is_read_as_transformers_writes_it(tmp_path):
    limits = [{"__float__": "-Infinity"}, {"__float__": "Infinity"}, {"__float__": "other"}]
    (tmp_path / "config.json").write_text(json.dumps({"text_config": {"limits": limits}}))
    read = read_json(tmp_path / "config.json")
    assert read["text_config"]["limits"] == [-math.inf, math.inf, limits[2]]


@pytest.mark.parametrize(
    "saved",
    [
        {"rope_parameters": None, "rope_theta": 500.0},
        {"rope_parameters": rope("default", rope_theta=500.0)},
    ],
    ids=["transformers 4", "transformers 5"],
)
def test_qwens_yarn_edit_serves_the_longer_context(tmp_path, saved):
    stretched = rope("yarn", rope_theta=500.0, factor=4.0, original_max_position_embeddings=32)
    settings = decoder("qwen3", head_dim=24, max_position_embeddings=128, rope_parameters=stretched)
    reference = reference_model(save_checkpoint(tmp_path, settings))
    edit_config(tmp_path, **saved, max_position_embeddings=40, rope_scaling=QWENS_EDIT)

    (model,) = load_catalog([str(tmp_path)], Settings(backend="cpu", context_length=128)).models
    assert model.context == model.info.context_length == 128
    tokens = random_tokens(128)
    got = Feed(model.backend, tokens).run()
    np.testing.assert_allclose(got, reference_logprobs(reference, tokens), atol=2e-4)


@pytest.mark.parametrize("inside", [True, False])
def test_the_yarn_edit_reaches_a_wrapped_text_model(inside):
    text = {"max_position_embeddings": 32, "rope_parameters": rope("default", rope_theta=500.0)}
    edit = {"rope_scaling": QWENS_EDIT}
    config = {"text_config": text | edit} if inside else {"text_config": text} | edit
    edited = with_yarn_context(config)["text_config"]
    assert (edited["max_position_embeddings"], edited["rope_scaling"]["rope_theta"]) == (128, 500)


def test_early_phi_3s_longrope_is_not_taken_for_yarn():
    scaling = {"type": "yarn", "long_factor": [2.0], "short_factor": [1.0]}
    config = {"max_position_embeddings": 32, "rope_scaling": scaling}
    assert with_yarn_context(config) == config


def test_a_gguf_files_sampling_defaults_apply_below_the_flags(tiny, tmp_path, caplog):
    def add_defaults(writer):
        for key, value in {
            "temp": 0.6,
            "top_p": 0.95,
            "min_p": 0.05,
            "penalty_repeat": 1.1,
        }.items():
            writer.add_float32(f"general.sampling.{key}", value)
        for key, value in {"top_k": 20, "penalty_last_n": 32, "mirostat": 2}.items():
            writer.add_int32(f"general.sampling.{key}", value)
        writer.add_array("tokenizer.ggml.suppress_tokens", [5])

    path = llama_cpp_file(tiny("llama"), tmp_path / "m.gguf", "llama", more=add_defaults)
    (model,) = load_catalog([str(path)], Settings(backend="cpu", top_p=0.5)).models
    assert model.sampling == Sampling(
        temperature=0.6,
        top_p=0.5,
        top_k=20,
        min_p=0.05,
        repetition_penalty=1.1,
        repeat_last_n=32,
        logit_bias={5: -100},
    )
    assert "general.sampling.mirostat is not supported" in caplog.text


@pytest.mark.parametrize("family", ["llama3", "olmo3"])
def test_shards_with_a_stale_index_score_as_before(tiny, tmp_path, family):
    folder = shutil.copytree(tiny(family), tmp_path / "model")
    assert (folder / WEIGHT_INDEX).exists()
    stale = {"weight_map": {"model.norm.weight": "model-00001-of-00099.safetensors"}}
    (folder / WEIGHT_INDEX).write_text(json.dumps(stale))
    tokens = random_tokens(20)
    np.testing.assert_array_equal(
        Feed(load(folder), tokens).run(), Feed(load(tiny(family)), tokens).run()
    )


@pytest.mark.parametrize("family", FALLBACK_FAMILIES)
def test_the_fallback_reads_what_transformers_5_saves(tmp_path, family):
    save_checkpoint(tmp_path, FALLBACK_FAMILIES[family])
    tokens = random_tokens(40)
    want = reference_logprobs(reference_model(tmp_path), tokens)
    libraries = {"cpu": "transformers"} | ({"mlx": "mlx-lm"} if HAS_MLX else {})
    for on, library in libraries.items():
        backend = load(tmp_path, on=on)
        assert backend.info.backend.startswith(library)
        np.testing.assert_allclose(Feed(backend, tokens).run(), want, atol=1e-3)
