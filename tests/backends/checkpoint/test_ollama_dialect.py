"""GGUF files as Ollama's own converter writes them."""

import gguf
import numpy as np
import pytest

from backends.checkpoint.checkpoint import Source
from backends.checkpoint.gguf.end_tokens import end_ids
from backends.checkpoint.gguf.header import Entry, Header, read_header
from backends.checkpoint.gguf.ollama_dialect import in_llama_cpp_dialect
from backends.checkpoint.gguf.pre_tokenizers import find_pre_tokenizer
from backends.loader.open_checkpoint import open_checkpoint
from backends.protocol import LoadError
from tests.support.contract import Feed, load, random_tokens
from tests.support.gguf_files import llama_cpp_file
from tests.support.stores import OllamaStore

TOWER = "v.blk.0.attn_q.weight"


def header(architecture, settings, names):
    metadata = {"general.architecture": architecture}
    for key, value in settings.items():
        metadata[key if key.startswith("tokenizer.") else f"{architecture}.{key}"] = value
    entries = dict.fromkeys(["token_embd.weight", *names], Entry((2, 7, 3), 0, 0))
    return Header(metadata, entries)


def test_ollamas_gemma3_equals_its_source_and_says_why_it_takes_no_pictures(
    tiny, tmp_path, monkeypatch, caplog
):
    def as_ollama(writer):
        stated = writer.kv_data[0]
        stated["gemma3.rope.global.freq_base"] = stated.pop("gemma3.rope.freq_base")
        stated["gemma3.context_length"].value = 131_072
        for key in ("rope.scaling.type", "rope.scaling.factor", "attention.layer_norm_rms_epsilon"):
            del stated[f"gemma3.{key}"]
        writer.add_uint32("gemma3.vision.block_count", 1)
        writer.add_tensor(TOWER, np.ones((2, 2), np.float32), None, gguf.GGMLQuantizationType.F32)

    file = llama_cpp_file(tiny("gemma3"), tmp_path / "g.gguf", "gemma3", as_ollama)
    OllamaStore(tmp_path).add("gemma3:4b", file)
    monkeypatch.setenv("OLLAMA_MODELS", str(tmp_path))
    tokens = random_tokens(50)
    np.testing.assert_allclose(
        Feed(load("gemma3:4b"), tokens).run(), Feed(load(tiny("gemma3")), tokens).run(), atol=2e-4
    )
    assert "does not use" not in caplog.text
    assert "among the weights" in open_checkpoint(Source("gemma3:4b")).vision_refusal


def test_a_file_of_llama_cpps_is_left_as_it_is(tiny, tmp_path):
    own = read_header(llama_cpp_file(tiny("gemma3"), tmp_path / "g.gguf", "gemma3"))
    assert in_llama_cpp_dialect(own) is own


@pytest.mark.parametrize(
    ("ollamas", "llama_cpps"),
    [
        (
            header("gptoss", {}, ["blk.0.ffn_gate_exps.weight", "blk.0.attn_sinks"]),
            header(
                "gpt-oss",
                {
                    "expert_feed_forward_length": 7,
                    "rope.scaling.type": "yarn",
                    "tokenizer.ggml.pre": "gpt-4o",
                },
                ["blk.0.ffn_gate_exps.weight", "blk.0.attn_sinks.weight"],
            ),
        ),
        (
            header("mistral3", {"rope.scaling.beta_fast": 0.0, "rope.scaling_beta": 0.1}, [TOWER]),
            header(
                "mistral3", {"attention.temperature_scale": 0.1, "tokenizer.ggml.pre": "tekken"}, []
            ),
        ),
        (
            header(
                "qwen35",
                {"attention.head_count_kv": [0, 2], "mrope_sections": [2, 1, 1]},
                ["blk.0.ssm_dt", "mtp.fc.weight", TOWER],
            ),
            header(
                "qwen35",
                {
                    "attention.head_count_kv": 2,
                    "attention.recurrent_layers": [True, False],
                    "rope.dimension_sections": [2, 1, 1],
                },
                ["blk.0.ssm_dt.bias"],
            ),
        ),
        (
            header("gemma4", {"tokenizer.ggml.model": "llama"}, ["a.blk.0.norm.weight"]),
            header("gemma4", {"tokenizer.ggml.model": "gemma4"}, []),
        ),
        (
            header("gemma3", {"tokenizer.ggml.tokens": ["a", "b", "<picture>"]}, [TOWER]),
            header(
                "gemma3",
                {
                    "tokenizer.ggml.tokens": ["a", "b"],
                    "tokenizer.ggml.add_space_prefix": False,
                    "attention.layer_norm_rms_epsilon": 1e-6,
                    "rope.freq_base": 1e6,
                },
                [],
            ),
        ),
    ],
)
def test_ollamas_names_become_llama_cpps(ollamas, llama_cpps):
    converted = in_llama_cpp_dialect(ollamas)
    np.testing.assert_equal(converted.metadata, llama_cpps.metadata)
    assert converted.entries == llama_cpps.entries


@pytest.mark.parametrize(
    "ollamas",
    [
        header("gemma3", {"pooling_type": 1}, ["dense.0.weight"]),
        header("gptoss", {}, ["blk.0.ffn_gate_up_exps.weight"]),
        header("qwen35", {"ssm.v_head_reordered": False}, []),
    ],
)
def test_a_layout_that_would_be_read_wrongly_is_refused_with_a_remedy(ollamas):
    with pytest.raises(LoadError, match=r"repository on huggingface\.co"):
        in_llama_cpp_dialect(ollamas)


def test_a_llama_3_file_that_names_no_pre_tokenizer_gets_llama_3s():
    def found(last_token, **fields):
        tokens = ["a"] * 128_009 + [last_token]
        return find_pre_tokenizer({"general.architecture": "llama", "tokens": tokens, **fields})

    assert found("<|eot_id|>") == found("<|eot_id|>", pre="default") == found("b", pre="llama-bpe")
    assert found("<|eot_id|>", pre="smaug-bpe") == found("b", pre="smaug-bpe")
    assert found("b") == found("b", pre="gpt-2")


def test_each_of_ollamas_end_tokens_ends_a_reply():
    assert end_ids({"tokenizer.ggml.eos_token_ids": np.array([1, 106])}) == [1, 106]
