"""What our families assume, and the forms in which their files really come."""

import json
import shutil

import numpy as np
import pytest
import transformers
from safetensors.torch import load_file, save_file

from backends.checkpoint.checkpoint import Source
from backends.loader.open_checkpoint import open_checkpoint
from backends.models.decoder_gguf import convert_decoder
from backends.models.decoder_loader import rope_of_kind
from backends.models.registry import FAMILIES, family_config, find_family
from backends.ops.rope import rope_settings
from backends.protocol import LoadError
from tests.support.checkpoints import byte_tokenizer
from tests.support.contract import Feed, load, random_tokens
from tests.support.hardware import BACKENDS

TOKENS = random_tokens(90)
# What the decoder's loader assumes where the family says nothing.
SHARED_DEFAULTS = {"rms_norm_eps": 1e-6, "tie_word_embeddings": False}


@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.model_type)
def test_defaults_are_those_of_transformers(family):
    theirs = transformers.AutoConfig.for_model(family.model_type).to_dict()
    ours = SHARED_DEFAULTS | dict(family.defaults)
    compared = ours.keys() & theirs.keys()
    assert len(compared) >= 3
    assert {key: ours[key] for key in compared} == {key: theirs[key] for key in compared}
    if rope := theirs.get("rope_parameters"):
        settings = family_config(family, {})
        if "full_attention" in (family.default_rope or {}):
            settings = rope_of_kind(settings, "full_attention")
        assert (
            rope_settings(settings)["rope_theta"] == rope.get("full_attention", rope)["rope_theta"]
        )


def amended(source, tmp_path, amend):
    folder = shutil.copytree(source, tmp_path / "amended")
    config = json.loads((folder / "config.json").read_text())
    amend(config)
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def test_gemmas_config_may_be_as_google_published_it(tiny, tmp_path):
    def as_published(config):
        text = config["text_config"]
        text["rope_scaling"] = {"rope_type": "linear", "factor": 8.0}
        for key in ("rope_parameters", "layer_types", "hidden_activation", "tie_word_embeddings"):
            del text[key]
        del config["tie_word_embeddings"]

    source = tiny("gemma3-wrapped")
    got = Feed(load(amended(source, tmp_path, as_published)), TOKENS).run()
    np.testing.assert_array_equal(got, Feed(load(source), TOKENS).run())


def test_a_wrapper_may_keep_its_text_model_under_either_name_and_its_tower_is_left_out(
    tiny, tmp_path
):
    source = tiny("gemma3-wrapped")
    stored = {n: t for path in source.glob("*.safetensors") for n, t in load_file(path).items()}
    assert any("vision_tower" in name for name in stored)
    folder = shutil.copytree(source, tmp_path / "newer", ignore=shutil.ignore_patterns("model*"))
    renamed = {
        n.replace("language_model.model.", "model.language_model."): t for n, t in stored.items()
    }
    assert renamed.keys() != stored.keys()
    save_file(renamed, folder / "model.safetensors")
    assert not any("vision" in name for name in open_checkpoint(Source(str(folder))).tensors)
    np.testing.assert_array_equal(
        Feed(load(folder), TOKENS).run(), Feed(load(source), TOKENS).run()
    )


@pytest.mark.parametrize(
    ("family", "end"),
    [("gemma3", "<end_of_turn>"), ("gemma3", "<eos>"), ("gemma4", "<turn|>"), ("gemma4", "<eos>")],
)
def test_gemmas_reply_ends_at_the_end_of_its_turn(tiny, tmp_path, family, end):
    folder = shutil.copytree(tiny(family), tmp_path / "copy")
    byte_tokenizer(["<|end|>", "<|start|>", end]).save(str(folder / "tokenizer.json"))
    assert open_checkpoint(Source(str(folder))).end_ids() == {256, 258}


def test_a_gemma_that_looks_both_ways_is_not_run_as_a_decoder():
    assert find_family({"model_type": "gemma3_text"})
    assert not find_family({"model_type": "gemma3_text", "use_bidirectional_attention": True})


def test_a_gguf_file_may_state_a_size_for_each_layer():
    metadata = {
        "context_length": 64,
        "embedding_length": 64,
        "feed_forward_length": np.array([96, 96]),
        "block_count": 2,
        "attention.head_count": 4,
        "attention.head_count_kv": np.array([2, 2]),
        "attention.layer_norm_rms_epsilon": 1e-5,
    }
    config, _ = convert_decoder(metadata, {})
    assert (config["num_key_value_heads"], config["intermediate_size"]) == (2, 96)
    with pytest.raises(LoadError, match=r"layers differ in attention\.head_count_kv"):
        convert_decoder(metadata | {"attention.head_count_kv": np.array([0, 2])}, {})


@pytest.mark.parametrize("on", BACKENDS)
@pytest.mark.parametrize("family", ["smollm3", "granite", "gemma3", "gemma3-wrapped"])
def test_quantising_at_load_stays_near_the_full_weights(tiny, on, family):
    want = Feed(load(tiny(family), on=on), TOKENS).run()
    for level, share in (("q8", 1 / 10), ("q4", 1 / 3)):
        backend = load(tiny(family), on=on, quantize=level)
        assert backend.info.precision.startswith("q")
        assert 0 < np.abs(Feed(backend, TOKENS).run() - want).mean() < share * want.std()
