"""Whole AWQ, GPTQ, FP8 and mlx-community checkpoints, on every backend."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch

from backends.checkpoint.checkpoint import Source
from backends.loader.load_backend import weight_bytes
from backends.loader.open_checkpoint import open_checkpoint
from backends.protocol import LoadError
from backends.system.hardware import Hardware
from tests.support.checkpoints import (
    FAMILIES,
    decoder,
    reference_logprobs,
    rewritten,
    save_checkpoint,
)
from tests.support.contract import Feed, load, random_tokens
from tests.support.hardware import BACKENDS
from tests.support.packings import FORMS, fp8, gptq, mxfp4_gpt_oss, packed_checkpoint

TOKENS = random_tokens(20)
SIZES = {"hidden_size": 128, "intermediate_size": 256, "head_dim": 32, "rope_theta": 1e4}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return save_checkpoint(tmp_path_factory.mktemp("source"), decoder("qwen2", **SIZES))


def assert_close(got, want, on, *, rounded_again, atol):
    roundings = (on == "cpu") + rounded_again  # the CPU kernels round activations to 8 bits
    if roundings:
        assert np.abs(got - want).mean() < want.std() / 30 * roundings**0.5
    else:
        np.testing.assert_allclose(got, want, atol=atol)


def with_settings(folder, copy, settings):
    shutil.copytree(folder, copy)
    config = json.loads((copy / "config.json").read_text())
    (copy / "config.json").write_text(json.dumps(config | {"quantization_config": settings}))
    return copy


@pytest.mark.parametrize("on", BACKENDS)
@pytest.mark.parametrize("name", ["awq", "gptq", "gptq act-order", "fp8 by tiles"])
def test_it_equals_transformers_on_the_same_weights(source, tmp_path, caplog, name, on):
    reference = packed_checkpoint(source, tmp_path, FORMS[name])
    backend = load(tmp_path, on=on)
    assert not backend.info.backend.startswith(("transformers", "mlx-lm"))
    rounded_again = FORMS[name].format == "q8_0"
    assert ("rounded to Q8_0" in caplog.text) == rounded_again
    want = reference_logprobs(reference, TOKENS)
    atol = 2e-2 if name == "awq" and on != "mlx" else 2e-4  # Q4_1 rounds its offsets to float16
    assert_close(Feed(backend, TOKENS).run(), want, on, rounded_again=rounded_again, atol=atol)


@pytest.mark.parametrize("on", BACKENDS)
def test_gpt_oss_runs_from_its_mxfp4_experts(tiny, tmp_path, on):
    want = reference_logprobs(mxfp4_gpt_oss(tiny("gpt-oss"), tmp_path), TOKENS)
    backend = load(tmp_path, on=on)
    assert backend.info.precision.startswith("mxfp4")
    assert_close(Feed(backend, TOKENS).run(), want, on, rounded_again=False, atol=2e-4)


def score_packed_experts(source, folder, settings, pack):
    """`pack` gives an expert's tensors by their names, and the weights that they mean."""
    meant = {}

    def pack_all(tensors):
        for name in [name for name in tensors if ".experts." in name]:
            parts, meant[name] = pack(name, tensors.pop(name))
            tensors |= parts

    packed = with_settings(
        rewritten(source, folder / "parts", pack_all), folder / "packed", settings
    )
    plain = rewritten(source, folder / "plain", lambda tensors: tensors.update(meant))
    return [Feed(load(each, on="torch"), TOKENS).run() for each in (packed, plain)]


def test_fp8_experts_that_are_stored_by_their_inputs_load(tmp_path):
    settings = FAMILIES["gpt-oss"] | {"hidden_size": 64, "intermediate_size": 96}
    source = save_checkpoint(tmp_path / "source", settings)

    def pack(name, stack):
        if name.endswith("_bias"):
            return {name: stack}, stack
        parts, meant = zip(*[fp8(expert, (32, 32), "scale") for expert in stack], strict=True)
        codes, scales = (torch.stack([each[key] for each in parts]) for key in ("weight", "scale"))
        return {name: codes, f"{name}_scale_inv": scales}, torch.stack(meant)

    settings = {"quant_method": "fp8", "weight_block_size": [32, 32]}
    got, want = score_packed_experts(source, tmp_path, settings, pack)
    assert_close(got, want, "torch", rounded_again=True, atol=None)


def test_act_order_may_leave_one_expert_in_order(tmp_path):
    settings = FAMILIES["qwen3-moe"] | {"hidden_size": 64, "moe_intermediate_size": 64}
    source = save_checkpoint(tmp_path / "source", settings)

    def pack(name, weights):
        parts, meant = gptq(weights, 4, 32, symmetric=True, shuffled=".experts.1." not in name)
        return {name.removesuffix("weight") + end: part for end, part in parts.items()}, meant

    got, want = score_packed_experts(source, tmp_path, FORMS["gptq act-order"].settings, pack)
    assert_close(got, want, "torch", rounded_again=True, atol=None)


@pytest.mark.parametrize(("name", "bits"), [("awq", 5), ("gptq", 4.5), ("fp8 by tiles", 8.5)])
def test_its_matrices_stay_small(source, tmp_path, name, bits):
    model = packed_checkpoint(source, tmp_path, FORMS[name])
    sizes = {name: weight.numel() for name, weight in model.named_parameters()}
    want = sum(n * (bits / 8 if key.endswith("_proj.weight") else 4) for key, n in sizes.items())
    assert weight_bytes(open_checkpoint(Source(str(tmp_path))), Hardware(1)) == want


@pytest.mark.parametrize("on", BACKENDS)
@pytest.mark.parametrize(
    ("mode", "bits", "group"), [("affine", 4, 64), ("affine", 6, 64), ("mxfp4", 4, 32)]
)
def test_an_mlx_checkpoint_equals_mlx_lm(source, tmp_path, caplog, mode, bits, group, on):
    mx = pytest.importorskip("mlx.core")
    mlx_lm = pytest.importorskip("mlx_lm.utils")
    model, config = mlx_lm.load_model(source)
    model.set_dtype(mx.bfloat16)  # as the published ones are
    model, config = mlx_lm.quantize_model(model, config, group, bits, mode=mode)
    folder = shutil.copytree(source, tmp_path / "mlx", ignore=shutil.ignore_patterns("model*"))
    mlx_lm.save_model(folder, model)
    mlx_lm.save_config(config, folder / "config.json")
    model, _ = mlx_lm.load_model(folder)
    model.set_dtype(mx.float32)
    tokens = mx.array([TOKENS])
    rows = model.model.embed_tokens(tokens).astype(mx.float32)  # mxfp4's come as bfloat16
    logits = model(tokens, input_embeddings=rows)[0]
    want = np.array(logits - mx.logsumexp(logits, -1, keepdims=True))

    got = Feed(load(folder, on=on), TOKENS).run()
    widened = bits == 6 and on != "mlx"
    assert ("its mlx6 tensors are widened" in caplog.text) == widened
    assert_close(got, want, on, rounded_again=widened, atol=2e-4)


@pytest.mark.parametrize("on", BACKENDS)
def test_an_unknown_method_is_refused_by_its_name(source, tmp_path, on):
    folder = with_settings(source, tmp_path / "copy", {"quant_method": "hqq"})
    with pytest.raises(LoadError, match="quantised with hqq, which is not supported"):
        load(folder, on=on)


@pytest.mark.parametrize(
    ("name", "more", "named"),
    [
        ("gptq", {"rotation": "hadamard"}, "GPTQ with a rotation"),
        ("fp8 by tiles", {"weight_scale_semantics": "inverse"}, "GPTQModel's FP8"),
    ],
)
def test_a_variant_that_only_its_settings_show_is_refused(source, tmp_path, name, more, named):
    form = FORMS[name]
    packed_checkpoint(source, tmp_path, replace(form, settings=form.settings | more))
    with pytest.raises(LoadError, match=f"quantised with {named}, which is not supported"):
        load(tmp_path)


def test_a_packed_model_of_another_family_is_told_to_use_its_unquantised_weights(tmp_path):
    source = save_checkpoint(tmp_path / "source", decoder("olmo2", **SIZES))
    packed_checkpoint(source, tmp_path, FORMS["awq"])
    with pytest.raises(LoadError, match=r"with awq, but this olmo2 model .* unquantised weights"):
        load(tmp_path)


def test_the_packings_settings_are_part_of_a_checkpoints_identity(source, tmp_path):
    form = FORMS["gptq by rows"]
    packed_checkpoint(source, tmp_path, form)
    first = open_checkpoint(Source(str(tmp_path))).identity
    config = json.loads((tmp_path / "config.json").read_text())
    config["quantization_config"]["checkpoint_format"] = "gptq_v2"
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert open_checkpoint(Source(str(tmp_path))).identity != first
