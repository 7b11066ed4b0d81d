"""A checkpoint's own multi-token prediction head: its arithmetic, and when it is loaded."""

import functools

import numpy as np
import pytest
import torch

from backends.checkpoint.checkpoint import Source
from backends.loader.load_mtp_head import load_mtp_head
from backends.loader.open_checkpoint import open_checkpoint
from gateway.catalog.catalog import load_catalog
from gateway.settings import Settings
from tests.support.checkpoints import rewritten
from tests.support.contract import Feed, load, random_tokens
from tests.support.hardware import BACKENDS
from tests.support.mtp import ReferenceHead, head_logprobs, load_with_head, with_random_head

TOKENS = random_tokens(70)


@pytest.fixture(scope="module")
def headed(tiny, tmp_path_factory):
    @functools.cache
    def folder(family="qwen3.5"):
        return with_random_head(tiny(family), tmp_path_factory.mktemp("mtp") / family)

    return folder


def reference_logprobs(folder, tokens):
    reference = ReferenceHead(folder)
    return reference.run(tokens[1:], reference.hidden_rows(tokens[:-1]))[0]


@pytest.mark.parametrize("on", BACKENDS)
@pytest.mark.parametrize("family", ["qwen3.5", "qwen3.5-moe"])
def test_it_scores_as_the_reference(headed, family, on):
    got = head_logprobs(*load_with_head(headed(family), on=on), TOKENS)
    np.testing.assert_allclose(got, reference_logprobs(headed(family), TOKENS), atol=2e-4, rtol=0)


@pytest.mark.exhaustive
def test_so_it_does_on_the_triton_kernels(headed):
    got = head_logprobs(*load_with_head(headed(), on="triton"), TOKENS[:9])
    np.testing.assert_allclose(got, reference_logprobs(headed(), TOKENS[:9]), atol=2e-4, rtol=0)


def test_it_is_quantised_with_its_model(headed):
    backend, head = load_with_head(headed(), quantize="q8")
    assert "q8_0" in head.info.precision
    error = head_logprobs(backend, head, TOKENS) - reference_logprobs(headed(), TOKENS)
    assert 0 < abs(error).mean() < 0.1


@pytest.mark.parametrize("prefix", ["model.", "model.language_model.", "language_model."])
def test_it_is_found_under_each_of_its_names(headed, tmp_path, prefix):
    def rename(tensors):
        for name in [name for name in tensors if name.startswith("mtp.")]:
            tensors[prefix + name] = tensors.pop(name)

    got = head_logprobs(*load_with_head(rewritten(headed(), tmp_path / "renamed", rename)), TOKENS)
    np.testing.assert_array_equal(got, head_logprobs(*load_with_head(headed()), TOKENS))


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda t: t.pop("mtp.layers.0.mlp.up_proj.weight"), "lack the tensor mtp.layers.0.mlp.up"),
        (lambda t: t.update({"mtp.fc.weight": torch.ones(4)}), "mtp.fc.weight has the shape"),
        (lambda t: t.update({"mtp.layers.1.gain": torch.ones(4)}), "no use for mtp.layers.1.gain"),
    ],
)
def test_a_damaged_head_costs_only_its_drafts(tiny, headed, tmp_path, caplog, damage, cause):
    backend, head = load_with_head(rewritten(headed(), tmp_path / "damaged", damage))
    assert head is None
    assert cause in caplog.text
    want = Feed(load(tiny("qwen3.5")), TOKENS).run()
    np.testing.assert_array_equal(Feed(backend, TOKENS).run(), want)


def test_so_does_one_that_does_not_fit(headed, caplog):
    checkpoint = open_checkpoint(Source(str(headed())))
    assert load_mtp_head(checkpoint, load(headed()), free_memory=lambda: 1000) is None
    assert "is available" in caplog.text


def test_it_is_loaded_only_with_drafts_on_and_no_draft_model(tiny, headed, caplog):
    def model(folder, **settings):
        return load_catalog([str(folder)], Settings(backend="cpu", **settings)).models[0]

    by_default = model(headed())
    assert by_default.backends == [by_default.backend, by_default.mtp_head]
    assert model(headed(), draft_model=str(tiny("llama"))).mtp_head is None
    assert model(tiny("qwen3.5")).mtp_head is None
    without_drafts = model(headed(), drafts=False)
    assert without_drafts.mtp_head is None
    assert without_drafts.fingerprint == by_default.fingerprint
    assert "MTP" not in caplog.text
