"""A merged adapter scores as PEFT does."""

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


def save_adapter(base, folder, **settings):
    """Returns PEFT's logprobs."""
    torch.manual_seed(0)
    config = peft.LoraConfig(r=4, lora_alpha=4, init_lora_weights=False, **settings)
    with warnings.catch_warnings(action="ignore"), torch.no_grad():  # of tied weights
        model = peft.get_peft_model(reference_model(base), config).eval()
        for name, weight in model.named_parameters():
            if "modules_to_save" in name:
                weight.add_(0.1 * torch.randn_like(weight))
        model.save_pretrained(folder, save_embedding_layers=False)
        return reference_logprobs(model, TOKENS)


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("qwen3.5", {"target_modules": "all-linear"}),
        ("qwen3.5", {"target_modules": ["q_proj"], "alpha_pattern": {WRAPPED_QUERIES: 32}}),
        ("lfm2", {"target_modules": ["w1", "out_proj"], "alpha_pattern": {"w1": 32}}),
        ("llama", {"target_modules": ["lm_head"]}),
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
