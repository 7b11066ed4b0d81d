"""The modules after an encoder, in both layouts of sentence-transformers' files."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch

from backends.embedding.activations import activation_named
from backends.protocol import LoadError
from tests.support.tiny_embedders import (
    CLS,
    MEAN,
    NORMALIZE,
    TEXTS,
    WIDTH,
    dense,
    embed,
    inputs_for,
    open_embedder,
    reference_results,
    results,
    save_modules,
    write_json,
)

MODES = ["lasttoken", "cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean"]
FLAGS = ["cls_token", "max_tokens", "mean_tokens", "mean_sqrt_len_tokens", "weightedmean_tokens"]


@pytest.fixture
def bert_with(tiny_embedder, tmp_path):
    def folder(*modules):
        shutil.copytree(tiny_embedder("bert"), tmp_path / "bert")
        save_modules(tmp_path / "bert", modules)
        return tmp_path / "bert"

    return folder


@pytest.mark.parametrize(
    "modules",
    [
        [("Pooling", {f"pooling_mode_{flag}": True for flag in [*FLAGS, "lasttoken"]})],
        [MEAN, dense(WIDTH, 20, "Tanh", bias=True), NORMALIZE],
        [CLS, dense(WIDTH, WIDTH, "GELU", use_residual=True), dense(WIDTH, 9, use_residual=True)],
        [dense(WIDTH, 12, "ReLU", module_input_name="token_embeddings"), MEAN],
    ],
)
def test_modules_give_what_sentence_transformers_gives(bert_with, modules):
    folder = bert_with(*modules)
    np.testing.assert_allclose(results(folder), reference_results(folder), atol=1e-4)


@pytest.mark.parametrize("includes", [True, False])
def test_a_prompt_is_pooled_only_if_the_model_includes_it(bert_with, includes):
    folder = bert_with(("Pooling", {"pooling_mode": MODES, "include_prompt": includes}))
    checkpoint, embedder = open_embedder(folder)
    inputs = inputs_for(checkpoint, [f"the window {text}" for text in TEXTS])
    got = embed(embedder, [replace(text, prompt_length=3) for text in inputs])
    np.testing.assert_allclose(got, reference_results(folder, prompt="the window "), atol=1e-4)


def test_what_the_newest_sentence_transformers_saves_is_read(tiny_embedder, bert_with, tmp_path):
    from sentence_transformers import CrossEncoder, SentenceTransformer

    embedder = SentenceTransformer(str(bert_with(CLS, dense(WIDTH, 20, "Tanh"), NORMALIZE)))
    embedder.max_seq_length = 120
    embedder.save(str(tmp_path / "embedder"), create_model_card=False)
    checkpoint, ours = open_embedder(tmp_path / "embedder")
    assert ours.info.context_length == 120
    np.testing.assert_allclose(
        embed(ours, inputs_for(checkpoint)), embedder.encode(TEXTS), atol=2e-5
    )

    reranker = CrossEncoder(str(tiny_embedder("bert-reranker")), activation_fn=torch.nn.Tanh())
    reranker.save(str(tmp_path / "reranker"), create_model_card=False)
    want = reference_results(tmp_path / "reranker", reranks=True)
    np.testing.assert_allclose(results(tmp_path / "reranker"), want, atol=2e-5)


def test_a_cross_encoder_may_be_a_pooling_and_a_dense_module(bert_with):
    folder = bert_with(CLS, dense(WIDTH, 1, module_output_name="scores"))
    write_json(folder / "config_sentence_transformers.json", {"model_type": "CrossEncoder"})
    np.testing.assert_allclose(results(folder), reference_results(folder, reranks=True), atol=2e-5)


@pytest.mark.parametrize(
    "name",
    [
        *["Identity", "Sigmoid", "Tanh", "ReLU", "LeakyReLU", "ELU", "GELU", "SiLU", "Softplus"],
        *["Mish", "Hardtanh", "Softmax"],
    ],
)
@pytest.mark.filterwarnings("ignore:Implicit dimension")
def test_an_activation_is_that_of_torch(name):
    x = torch.linspace(-30, 30, 121)
    got = activation_named(f"torch.nn.{name}")(x.numpy())
    assert got.dtype == np.float32
    np.testing.assert_allclose(got, getattr(torch.nn, name)()(x), atol=1e-5)


@pytest.mark.parametrize(
    ("modules", "message"),
    [
        ([NORMALIZE], "must list one Pooling module"),
        ([("Pooling", {"pooling_mode": "median"})], "pooling 'median' is unknown"),
        ([MEAN, dense(WIDTH, 4, "Threshold")], "activation torch.nn.Threshold is not one of"),
        ([MEAN, dense(WIDTH, 4, "Sine")], "activation torch.nn.Sine is not one of"),
        ([MEAN, dense(7, 4)], "takes 7 values, and is given 64"),
        ([MEAN, dense(WIDTH, 4, module_input_name="token_embeddings")], "reads token_embeddings"),
    ],
)
def test_modules_that_cannot_run_are_refused_at_load(bert_with, modules, message):
    with pytest.raises(LoadError, match=message):
        open_embedder(bert_with(*modules))
