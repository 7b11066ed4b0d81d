"""Tiny checkpoints of each family of embedders, against sentence-transformers."""

import functools
import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from tokenizers import processors

from backends.loader.load_backend import weight_bytes
from backends.protocol import EmbedderInput, LoadError
from backends.system.hardware import Hardware
from gateway.cli.check.embedder_trials import embedder_against_transformers
from tests.support.checkpoints import END, byte_tokenizer, rewritten
from tests.support.hardware import BACKENDS
from tests.support.tiny_embedders import (
    EMBEDDERS,
    cosines,
    embed,
    inputs_for,
    open_embedder,
    reference_results,
    results,
    write_json,
)

MAIN = ["bert", "xlm-roberta", "qwen3", "gemma", "bert-reranker", "xlm-roberta-reranker"]
ON_FALLBACK = ["electra", "electra-reranker", "phi4mini"]
OTHERS = [name for name in EMBEDDERS if name not in MAIN]


@pytest.fixture(scope="module")
def reference(tiny_embedder):
    @functools.cache
    def of(name):
        return reference_results(tiny_embedder(name), reranks=name.endswith("reranker"))

    return of


def with_config(source, folder, **changes):
    shutil.copytree(source, folder)
    write_json(folder / "config.json", json.loads((source / "config.json").read_text()) | changes)
    return folder


@pytest.mark.parametrize("on", [*BACKENDS, pytest.param("triton", marks=pytest.mark.exhaustive)])
@pytest.mark.parametrize("name", MAIN)
def test_results_are_those_of_sentence_transformers(tiny_embedder, reference, name, on):
    checkpoint, embedder = open_embedder(tiny_embedder(name), on)
    assert checkpoint.kind == ("rerank" if name.endswith("reranker") else "embedding")
    assert embedder.info.supports_batching
    got = embed(embedder, inputs_for(checkpoint))
    assert got.shape[1] == embedder.dimensions
    np.testing.assert_allclose(got, reference(name), atol=2e-5)


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", OTHERS)
def test_other_families_match_too_on_our_ops_or_the_fallback(tiny_embedder, reference, name):
    checkpoint, embedder = open_embedder(tiny_embedder(name))
    assert embedder.info.supports_batching == (name not in ON_FALLBACK)
    np.testing.assert_allclose(embed(embedder, inputs_for(checkpoint)), reference(name), atol=1e-4)


@pytest.mark.parametrize("quantize", [None, "q8"])
@pytest.mark.parametrize("name", MAIN)
def test_a_text_has_the_same_bits_in_any_batch_and_on_any_threads(tiny_embedder, name, quantize):
    rng = np.random.default_rng(0)
    inputs = [EmbedderInput(rng.integers(5, 120, n).tolist()) for n in (1, 7, 64, 65, 150, 2, 33)]
    _, embedder = open_embedder(tiny_embedder(name), threads=1, quantize=quantize)
    alone = np.concatenate([embed(embedder, [text]) for text in inputs])
    _, embedder = open_embedder(tiny_embedder(name), threads=3, quantize=quantize)
    np.testing.assert_array_equal(embed(embedder, inputs), alone)
    np.testing.assert_array_equal(embed(embedder, inputs[:0:-1]), alone[:0:-1])


def test_two_encodings_may_take_turns(tiny_embedder):
    checkpoint, embedder = open_embedder(tiny_embedder("gemma"))
    first, *others = inputs_for(checkpoint)
    want = embed(embedder, [first])

    class Interrupted:
        def embed(self, inputs):
            encoding = embedder.embed(inputs)
            for _ in range(checkpoint.config["num_hidden_layers"]):
                next(encoding)
                embed(embedder, others)
            return encoding

    np.testing.assert_array_equal(embed(Interrupted(), [first]), want)


@pytest.mark.parametrize("on", BACKENDS)
@pytest.mark.parametrize("name", ["bert", "qwen3"])
def test_a_vector_that_is_not_finite_spoils_no_other(tiny_embedder, tmp_path, name, on):
    def spoil(tensors):
        table = next(key for key in tensors if "word_embeddings" in key or "embed_tokens" in key)
        tensors[table][9] = torch.nan

    _, embedder = open_embedder(rewritten(tiny_embedder(name), tmp_path / "m", spoil), on)
    sound = [EmbedderInput([5, 6, 7]), EmbedderInput([8, 7, 6, 5, 10])]
    got = embed(embedder, [sound[0], EmbedderInput([5, 9, 7, 8]), sound[1]])
    assert np.isnan(got[1]).all()
    np.testing.assert_allclose(got[[0, 2]], embed(embedder, sound), atol=1e-5, equal_nan=False)


@pytest.mark.parametrize(("level", "least"), [("q8", 0.999), ("q4", 0.95)])
@pytest.mark.parametrize("name", ["bert", "gemma"])
def test_quantised_weights_are_smaller_and_keep_the_vectors(
    tiny_embedder, reference, name, level, least
):
    whole, _ = open_embedder(tiny_embedder(name))
    checkpoint, embedder = open_embedder(tiny_embedder(name), quantize=level)
    assert weight_bytes(checkpoint, Hardware(1)) < 0.6 * weight_bytes(whole, Hardware(1))
    assert cosines(embed(embedder, inputs_for(checkpoint)), reference(name)).min() > least


def test_roberta_has_fewer_positions_than_its_table(tiny_embedder):
    _, embedder = open_embedder(tiny_embedder("xlm-roberta-reranker"))
    assert embedder.info.context_length == 158
    assert np.isfinite(embed(embedder, [EmbedderInput([5] * 158)])).all()


def test_roberta_gives_no_position_to_a_token_with_the_padding_id(tiny_embedder, tmp_path):
    """Some configs give as the padding id that of the token which starts each text."""
    folder = with_config(tiny_embedder("xlm-roberta"), tmp_path / "m", pad_token_id=0)
    np.testing.assert_allclose(results(folder), reference_results(folder), atol=2e-5)


def test_a_rotary_model_takes_the_length_that_sentence_transformers_states(tiny_embedder, tmp_path):
    folder = with_config(tiny_embedder("qwen3"), tmp_path / "m", max_position_embeddings=32)
    checkpoint, embedder = open_embedder(folder)
    assert embedder.info.context_length == 150
    got = embed(embedder, inputs_for(checkpoint))
    np.testing.assert_allclose(got, reference_results(folder), atol=2e-5)


def test_a_pre_trained_bert_gives_the_mean_of_its_tokens(tiny_embedder, tmp_path, caplog):
    def as_first_published(tensors):
        for name in list(tensors):
            old = name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta")
            tensors[f"bert.{old}"] = tensors.pop(name)
        tensors["cls.predictions.bias"] = torch.zeros(3)
        tensors["bert.embeddings.position_ids"] = torch.arange(160)[None]

    source = with_config(tiny_embedder("bert"), tmp_path / "a", architectures=["BertForMaskedLM"])
    (source / "modules.json").unlink()
    folder = rewritten(source, tmp_path / "b", as_first_published)
    got = results(folder)
    assert "states no pooling" in caplog.text
    np.testing.assert_allclose(got, reference_results(source), atol=2e-5)


def test_a_tensor_that_the_family_has_no_use_for_is_refused(tiny_embedder, tmp_path):
    def add(tensors):
        tensors["layers.0.gate.weight"] = torch.ones(2)

    with pytest.raises(LoadError, match=r"no use for model\.layers\.0\.gate\.weight"):
        open_embedder(rewritten(tiny_embedder("qwen3"), tmp_path / "m", add))


@pytest.mark.parametrize("name", ["bert", "qwen3"])
def test_modules_that_the_config_lacks_are_left_out_with_a_warning(
    tiny_embedder, tmp_path, caplog, name
):
    source = with_config(tiny_embedder(name), tmp_path / "a", num_hidden_layers=1, layer_types=None)
    head = {"answer_head.weight": torch.ones(2, 64)}
    folder = rewritten(source, tmp_path / "b", lambda tensors: tensors.update(head))
    got = results(folder)
    assert "answer_head.weight" in caplog.text
    np.testing.assert_allclose(got, reference_results(folder), atol=2e-5)


def test_a_setting_that_our_bert_lacks_goes_to_the_fallback(tiny_embedder, tmp_path):
    folder = with_config(tiny_embedder("bert-reranker"), tmp_path / "m", hidden_act="mish")
    checkpoint, embedder = open_embedder(folder)
    assert not embedder.info.supports_batching
    got = embed(embedder, inputs_for(checkpoint))
    np.testing.assert_allclose(got, reference_results(folder, reranks=True), atol=1e-5)


IDENTITY = "torch.nn.modules.linear.Identity"


@pytest.mark.parametrize(
    "stated",
    [
        {"sbert_ce_default_activation_function": IDENTITY},
        {"sentence_transformers": {"activation_fn": IDENTITY}},
    ],
)
def test_a_score_has_the_activation_that_its_config_names(tiny_embedder, tmp_path, stated):
    folder = with_config(tiny_embedder("bert-reranker"), tmp_path / "m", **stated)
    np.testing.assert_allclose(results(folder), reference_results(folder, reranks=True), atol=2e-5)


@pytest.mark.parametrize("name", ["bert", "bert-reranker"])
def test_check_tells_whether_an_embedder_matches_transformers(tiny_embedder, tmp_path, name):
    checkpoint, embedder = open_embedder(tiny_embedder(name))
    assert embedder_against_transformers(embedder, checkpoint).verdict == "pass"
    _, other = open_embedder(with_config(tiny_embedder(name), tmp_path / "m", hidden_act="relu"))
    assert embedder_against_transformers(other, checkpoint).verdict == "FAIL"


@pytest.mark.exhaustive
def test_the_last_token_is_the_end_token_that_the_tokenizer_adds(tiny_embedder, tmp_path):
    folder = with_config(tiny_embedder("qwen3"), tmp_path / "m", architectures=["Qwen3ForCausalLM"])
    tokenizer = byte_tokenizer()
    ending = processors.TemplateProcessing("$A <|end|>", special_tokens=[("<|end|>", END)])
    tokenizer.post_processor = processors.Sequence([processors.ByteLevel(), ending])
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = {"tokenizer_class": "Qwen2Tokenizer", "eos_token": "<|start|>", "unk_token": None}
    write_json(folder / "tokenizer_config.json", settings | {"add_bos_token": False})

    checkpoint, embedder = open_embedder(folder)
    inputs = inputs_for(checkpoint)
    assert [text.ids[-1] for text in inputs] == [END] * len(inputs)
    np.testing.assert_allclose(embed(embedder, inputs), reference_results(folder), atol=2e-5)


def test_a_model_that_expects_its_chat_template_is_warned_of(tiny_embedder, tmp_path, caplog):
    folder = with_config(tiny_embedder("qwen3"), tmp_path / "m")
    open_embedder(folder)
    assert not caplog.text
    write_json(folder / "sentence_bert_config.json", {"modality_config": {"message": {}}})
    open_embedder(folder)
    assert "without its chat template" in caplog.text


def test_a_model_whose_own_code_is_not_run_is_warned_of(tiny_embedder, tmp_path, caplog):
    own_code = {"AutoModel": "modeling.BothWays"}
    open_embedder(with_config(tiny_embedder("qwen3"), tmp_path / "m", auto_map=own_code))
    assert "not with its own code, modeling.BothWays" in caplog.text


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", ["bert", "qwen3"])
def test_an_adapter_brings_its_own_pooling_and_length(tiny_embedder, tmp_path, name):
    import peft
    import sentence_transformers

    base = with_config(tiny_embedder(name), tmp_path / "base")
    model = sentence_transformers.SentenceTransformer(str(base), device="cpu")
    model.add_adapter(peft.LoraConfig(target_modules="all-linear", init_lora_weights=False))
    folder = tmp_path / "adapter"
    model.save(str(folder), create_model_card=False)
    write_json(folder / "1_Pooling/config.json", {"embedding_dimension": 64, "pooling_mode": "max"})
    write_json(folder / "sentence_bert_config.json", {"max_seq_length": 140})
    (base / "modules.json").unlink()

    checkpoint, embedder = open_embedder(folder)
    assert embedder.info.context_length == 140
    got = embed(embedder, inputs_for(checkpoint))
    np.testing.assert_allclose(got, reference_results(folder), atol=1e-4)


def test_embedding_gemma_refuses_float16(tiny_embedder):
    with pytest.raises(LoadError, match="overflows in float16"):
        open_embedder(tiny_embedder("gemma"), "torch", "float16")


@pytest.mark.exhaustive
def test_the_cpu_kernels_need_neither_torch_nor_transformers(tiny_embedder):
    script = """
import sys
from gateway.catalog.catalog import load_catalog
from gateway.settings import Settings
assert len(load_catalog(sys.argv[1:], Settings(backend="cpu")).models) == 2
assert not {"torch", "transformers"} & set(sys.modules)
"""
    folders = map(tiny_embedder, ("gemma", "bert-reranker"))
    subprocess.run([sys.executable, "-c", script, *folders], check=True)


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    "model",
    [
        "sentence-transformers/all-MiniLM-L6-v2",
        "intfloat/e5-small-v2",
        "cross-encoder/ms-marco-MiniLM-L6-v2",
    ],
)
def test_a_real_model_gives_what_sentence_transformers_gives(model):
    want = reference_results(model, reranks=model.startswith("cross-encoder"))
    np.testing.assert_allclose(results(model), want, atol=1e-4)
