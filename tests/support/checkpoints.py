"""Tiny checkpoints with random weights, saved as transformers saves real ones."""

import json

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers.convert_slow_tokenizer import bytes_to_unicode

SPECIALS = ["<|end|>", "<|start|>", "<|turn|>"]
END, START = 256, 257
VOCABULARY = 271  # more than the tokenizer has, and no multiple of a panel
TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}<|turn|>{{ m.role }}\n{{ m.content }}<|end|>"
    "{% endfor %}{% if add_generation_prompt %}<|turn|>assistant\n{% endif %}"
)
DECODER = {
    "vocab_size": VOCABULARY,
    "hidden_size": 96,
    "intermediate_size": 136,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 512,
    "bos_token_id": START,
    "eos_token_id": END,
    "pad_token_id": END,
}


def decoder(model_type, dtype="float32", **settings):
    return {"model_type": model_type, "dtype": dtype, **DECODER, **settings}


def rope(kind, **settings):
    return {"rope_type": kind, "rope_theta": 10_000.0, **settings}


FAMILIES = {
    "llama": decoder("llama", "bfloat16", tie_word_embeddings=True),
    "llama3": decoder(
        "llama",
        attention_bias=True,
        mlp_bias=True,
        rope_parameters=rope(
            "llama3",
            factor=8.0,
            low_freq_factor=1.0,
            high_freq_factor=4.0,
            original_max_position_embeddings=64,
        ),
    ),
    "mistral": decoder(
        "mistral", "float16", sliding_window=20, rope_parameters=rope("linear", factor=2.0)
    ),
    "qwen2": decoder(
        "qwen2",
        use_sliding_window=True,
        sliding_window=70,
        max_window_layers=1,
        rope_parameters=rope("yarn", factor=4.0, original_max_position_embeddings=128),
    ),
    "qwen3": decoder("qwen3", "bfloat16", head_dim=64, num_key_value_heads=1),
    "gpt2": {
        "model_type": "gpt2",
        "dtype": "float32",
        "vocab_size": VOCABULARY,
        "n_embd": 48,
        "n_layer": 2,
        "n_head": 4,
        "n_positions": 512,
        "bos_token_id": START,
        "eos_token_id": END,
    },
    "gemma2": decoder("gemma2", sliding_window=20, head_dim=24),
    "mamba": decoder("mamba", state_size=4),
}


def byte_tokenizer(specials=SPECIALS):
    """Token i is byte i, and the special tokens follow."""
    letters = bytes_to_unicode()
    tokenizer = Tokenizer(models.BPE({letter: byte for byte, letter in letters.items()}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(specials)
    return tokenizer


def save_tokenizer(folder):
    byte_tokenizer().save(str(folder / "tokenizer.json"))
    config = {
        "tokenizer_class": "TokenizersBackend",
        "bos_token": "<|start|>",
        "eos_token": "<|end|>",
        "chat_template": TEMPLATE,
    }
    (folder / "tokenizer_config.json").write_text(json.dumps(config))


def random_model(settings):
    """The weights are large enough that a wrong mask or rotary table moves the logits far."""
    settings = dict(settings)
    config = transformers.AutoConfig.for_model(settings.pop("model_type"), **settings)
    torch.manual_seed(0)
    model = _loader(config).from_config(config, dtype=torch.float32)
    with torch.no_grad():
        for name, weight in model.named_parameters():
            if weight.ndim == 2 and "A_log" not in name:
                weight.normal_(std=1.5 * weight.shape[1] ** -0.5)
            else:
                weight.add_(0.2 * torch.randn_like(weight))
    return model.to(getattr(torch, settings["dtype"]))


def save_checkpoint(folder, settings):
    random_model(settings).save_pretrained(folder, max_shard_size="300KB")
    save_tokenizer(folder)
    return folder


def reference_model(folder):
    config = transformers.AutoConfig.from_pretrained(folder)
    model = _loader(config).from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager"
    )
    return model.eval().requires_grad_(False)


def reference_logprobs(model, tokens):
    """[len(tokens), vocabulary], from one uncached pass."""
    return model(torch.tensor([tokens]), use_cache=False).logits[0].log_softmax(-1).numpy()


def _loader(config):
    if config.is_encoder_decoder:
        return transformers.AutoModelForSeq2SeqLM
    return transformers.AutoModelForCausalLM
