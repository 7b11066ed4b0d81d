"""A merged adapter scores as PEFT does."""

import json
import shutil
import warnings

import numpy as np
import peft
import pytest
import torch

from backends.protocol import LoadError
from tests.support.checkpoints import reference_logprobs, reference_model
from tests.support.contract import Feed, load, random_tokens

TOKENS = random_tokens(30)
WRAPPED_QUERIES = "model.language_model.layers.1.self_attn.q_proj"


def save_adapter(base, folder, save_embedding_layers=False, **settings):
    """Returns PEFT's logprobs."""
    torch.manual_seed(0)
    config = peft.LoraConfig(**{"r": 4, "lora_alpha": 4, "init_lora_weights": False} | settings)
    with warnings.catch_warnings(action="ignore"), torch.no_grad():  # of tied weights
        model = peft.get_peft_model(reference_model(base), config).eval()
        for name, weight in model.named_parameters():
            if "modules_to_save" in name or (weight.requires_grad and name.endswith("bias")):
                weight.add_(0.1 * torch.randn_like(weight))
        model.save_pretrained(folder, save_embedding_layers=save_embedding_layers)
        return reference_logprobs(model, TOKENS)


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("qwen3.5", {"target_modules": "all-linear"}),
        ("qwen3.5", {"target_modules": ["q_proj"], "alpha_pattern": {WRAPPED_QUERIES: 32}}),
        ("lfm2", {"target_modules": ["w1", "out_proj"], "alpha_pattern": {"w1": 32}}),
        ("llama", {"target_modules": ["lm_head"]}),
        ("llama", {"target_modules": ["lm_head"], "save_embedding_layers": "auto"}),
        ("llama", {"target_modules": ["embed_tokens"]}),
        ("gemma3", {"target_modules": ["embed_tokens"], "save_embedding_layers": "auto"}),
        ("qwen2", {"target_modules": ["q_proj"], "bias": "lora_only"}),
        ("llama", {"target_modules": ["q_proj"], "modules_to_save": ["embed_tokens"]}),
        ("llama", {"target_modules": ["q_proj"], "modules_to_save": ["embed_tokens", "lm_head"]}),
        (
            "llama",
            {
                "target_modules": ["q_proj"],
                "modules_to_save": ["embed_tokens"],
                "ensure_weight_tying": True,
            },
        ),
    ],
)
def test_renamed_and_tied_modules_are_merged_as_peft_runs_them(tiny, tmp_path, family, settings):
    want = save_adapter(tiny(family), tmp_path, **settings)
    np.testing.assert_allclose(Feed(load(tmp_path), TOKENS).run(), want, atol=3e-4, rtol=0)


def test_an_adapter_of_the_experts_is_refused_by_its_setting(tiny, tmp_path):
    save_adapter(tiny("qwen3-moe"), tmp_path, target_modules=["q_proj", "gate_proj", "up_proj"])
    with pytest.raises(LoadError, match="target_parameters cannot be merged"):
        load(tmp_path)


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"init_lora_weights": "pissa_niter_4"}, "init_lora_weights=pissa_niter_4"),
        ({"init_lora_weights": "olora"}, "init_lora_weights=olora"),
        ({"use_dora": True}, "use_dora"),
        ({"lora_bias": True, "init_lora_weights": True}, "lora_bias"),
        ({"trainable_token_indices": [3, 4]}, "trainable_token_indices"),
    ],
)
def test_a_variant_that_is_no_plain_sum_is_refused_by_its_setting(tiny, tmp_path, settings, named):
    save_adapter(tiny("qwen2"), tmp_path, target_modules=["q_proj"], **settings)
    with pytest.raises(LoadError, match=f"{named} cannot be merged"):
        load(tmp_path)


def test_a_base_in_an_unknown_packing_is_named(tiny, tmp_path):
    base = shutil.copytree(tiny("qwen2"), tmp_path / "base")
    save_adapter(base, tmp_path / "adapter", target_modules=["q_proj"])
    config = json.loads((base / "config.json").read_text())
    config["quantization_config"] = {"quant_method": "bitsandbytes"}
    (base / "config.json").write_text(json.dumps(config))
    with pytest.raises(LoadError, match="its base base is quantised with bitsandbytes"):
        load(tmp_path / "adapter")
