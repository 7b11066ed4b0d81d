"""Files that mlx-lm's own converter wrote, as mlx-community's are, on our own families."""

import copy
import inspect
import json
from dataclasses import is_dataclass

import numpy as np
import pytest
import torch

from backends.checkpoint.checkpoint import Source
from backends.fallback.mlx_lm_config import mlx_lm_config
from backends.loader.load_backend import weight_bytes
from backends.loader.open_checkpoint import open_checkpoint
from backends.system.hardware import Hardware
from tests.support.checkpoints import (
    EXPERTS,
    FAMILIES,
    VOCABULARY,
    rewritten,
    save_checkpoint,
)
from tests.support.contract import Feed, load, random_tokens

mx = pytest.importorskip("mlx.core")
mlx_lm = pytest.importorskip("mlx_lm")

TOKENS = random_tokens(40)
EXPERT_IDS = range(EXPERTS["num_experts"])
WIDTH = 128  # mlx-lm gives routers groups of 64
SOURCES = [
    *("qwen3-moe", "qwen3-vl", "qwen3-vl-moe", "qwen3.5", "qwen3.5-moe"),
    *("gemma4", "gemma4-moe", "gpt-oss", "ministral3", "lfm2", "lfm2-moe"),
]


def mixed_bits(path, _):
    """Neighbours that we stack into one matrix get different formats, or stay as they are."""
    name = path.rpartition(".")[2]
    if name in ("k_proj", "in_proj_a"):
        return False
    bits = {"v_proj": 6, "up_proj": 3, "w3": 3, "down_proj": 5, "in_proj_z": 8}.get(name, 4)
    group = 64 if name in ("q_proj", "gate_proj") else 32
    return {"bits": bits, "group_size": group}


FORMS = {
    "plain": {},
    "4-bit": {"quantize": True, "q_bits": 4, "q_group_size": 32},
    "mixed": {"quantize": True, "q_group_size": 32, "quant_predicate": mixed_bits},
}


# transformers reads the config for the tokenizer, and dislikes the keys that mlx-lm needs.
pytestmark = pytest.mark.filterwarnings("ignore:`rope_scaling` is deprecated:FutureWarning")


def as_published(family, config):
    """Real configs have wrappers and keys that mlx-lm needs, but transformers no longer writes."""
    text = config.get("text_config", config)
    if family.startswith("gemma4"):
        del text["per_layer_config"]
        for key in {"global_head_dim", "num_global_key_value_heads"} & set(FAMILIES[family]):
            text[key] = FAMILIES[family][key]
        return {"model_type": "gemma4", "vocab_size": VOCABULARY, "text_config": text}
    if family.startswith("qwen3.5"):
        text["full_attention_interval"] = 2
        return {"model_type": text["model_type"].removesuffix("_text"), "text_config": text}
    text["tie_word_embeddings"] = config["tie_word_embeddings"]
    if family.startswith("qwen3") and "num_local_experts" in text:
        text["num_experts"] = text["num_local_experts"]
        text["norm_topk_prob"] = True
    if family == "lfm2":
        text["block_dim"] = WIDTH
    if family == "gpt-oss":
        config["quantization_config"] = {"quant_method": "mxfp4"}
        # mlx-lm always rounds the ends of YaRN's ramp. We honour the key, as transformers does.
        text["rope_parameters"]["truncate"] = True
    return mlx_lm_config(config)


def into_a_wrapper(tensors):
    for name in list(tensors):
        tensors[name.replace("model.", "model.language_model.", 1)] = tensors.pop(name)


def to_mxfp4(tensors):
    """gpt-oss's experts in their published form, the only one that mlx-lm reads."""
    for name in [name for name in tensors if name.endswith(("gate_up_proj", "down_proj"))]:
        weights = mx.array(tensors.pop(name).mT.contiguous().numpy())
        codes, scales = mx.quantize(weights, mode="mxfp4")
        blocks = np.array(codes).view(np.uint8).reshape(*scales.shape, 16)
        tensors[f"{name}_blocks"] = torch.from_numpy(blocks)
        tensors[f"{name}_scales"] = torch.from_numpy(np.array(scales))


def fuse_experts(tensors):
    for name in [name for name in tensors if name.endswith(".experts.0.up_proj.weight")]:
        module = name.removesuffix(".0.up_proj.weight")
        gate, up, down = (
            torch.stack([tensors.pop(f"{module}.{e}.{part}_proj.weight") for e in EXPERT_IDS])
            for part in ("gate", "up", "down")
        )
        tensors[f"{module}.gate_up_proj"] = torch.cat([gate, up], 1)
        tensors[f"{module}.down_proj"] = down


def transpose_experts(tensors):
    tensors |= {name: tensor.mT for name, tensor in tensors.items() if ".experts." in name}


AS_PUBLISHED = {
    "qwen3-vl-moe": transpose_experts,
    "qwen3.5-moe": fuse_experts,
    "gemma4": into_a_wrapper,
    "gemma4-moe": into_a_wrapper,
    "gpt-oss": to_mxfp4,
}


@pytest.fixture(scope="module", params=SOURCES)
def source(request, tmp_path_factory):
    family = request.param
    scratch = tmp_path_factory.mktemp("source")
    settings = copy.deepcopy(FAMILIES[family]) | {"dtype": "float32"}
    text = settings.get("text_config", settings)
    text |= {"hidden_size": WIDTH, "intermediate_size": 64}
    if family.startswith("qwen3"):
        text.setdefault("head_dim", 24)
    folder = save_checkpoint(scratch / "saved", settings)
    if family in AS_PUBLISHED:
        folder = rewritten(folder, scratch / "published", AS_PUBLISHED[family])
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(as_published(family, config)))
    return folder


def arrays_in(value, found):
    """By their ids, since a tied head is held once."""
    if isinstance(value, mx.array):
        found[id(value)] = value
    elif isinstance(value, list | tuple):
        for item in value:
            arrays_in(item, found)
    elif is_dataclass(value):
        arrays_in(list(vars(value).values()), found)
    elif inspect.ismethod(value):
        arrays_in(value.__self__, found)
    return found


def mlx_lm_logprobs(folder):
    model, _ = mlx_lm.utils.load_model(folder)
    mx.disable_compile()  # on a CPU, each compiled function takes a second of g++
    try:
        logits = model(mx.array([TOKENS]))[0]
    finally:
        mx.enable_compile()
    return np.array(logits - mx.logsumexp(logits, 1, keepdims=True))


@pytest.mark.parametrize("form", FORMS)
def test_a_converted_file_scores_as_on_mlx_lm_and_takes_the_counted_bytes(source, tmp_path, form):
    folder = tmp_path / "converted"
    mlx_lm.convert(str(source), str(folder), **FORMS[form])
    want = mlx_lm_logprobs(folder)
    assert want.std() > 0.5, "the weights are too small to show a fault"

    backend = load(folder, on="mlx")
    assert backend.info.backend.startswith("mlx (")
    assert form == "plain" or "mlx" in backend.info.precision
    np.testing.assert_allclose(Feed(backend, TOKENS).run(37, 2, 1), want, atol=3e-4, rtol=0)

    counted = weight_bytes(open_checkpoint(Source(str(folder))), Hardware(1, "mlx", "cpu"))
    assert counted == sum(array.nbytes for array in arrays_in(backend.model, {}).values())
