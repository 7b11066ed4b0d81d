"""Tiny checkpoints with random weights, saved as transformers saves real ones."""

import copy
import json
import re
import shutil
from pathlib import Path

import sentencepiece
import torch
import transformers
from safetensors.torch import load_file, save_file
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


def mrope(sections, share):
    return rope("default", mrope_section=sections, partial_rotary_factor=share)


def wrapped(model_type, text, tower):
    return {
        "model_type": model_type,
        "dtype": "float32",
        "text_config": text,
        "vision_config": tower,
    }


def t5(model_type="t5", dtype="float32", **settings):
    sizes = {"vocab_size": VOCABULARY, "d_model": 64, "d_ff": 96, "d_kv": 16, "num_heads": 3}
    ids = {"decoder_start_token_id": 0, "pad_token_id": 0, "eos_token_id": END}
    return {"model_type": model_type, "dtype": dtype, "num_layers": 2, **sizes, **ids, **settings}


def seq2seq(model_type, **settings):
    stack = {"layers": 2, "attention_heads": 4, "ffn_dim": 64}
    sizes = {f"{side}_{name}": stack[name] for side in ("encoder", "decoder") for name in stack}
    ids = {"decoder_start_token_id": START, "pad_token_id": 270, "eos_token_id": END}
    fixed = {"vocab_size": VOCABULARY, "d_model": 48, "max_position_embeddings": 512}
    return {"model_type": model_type, "dtype": "float32", **fixed, **sizes, **ids, **settings}


GEMMA3 = decoder(
    "gemma3_text",
    hidden_size=64,
    num_hidden_layers=6,  # five with a window, and one without
    sliding_window=20,
    head_dim=24,
    query_pre_attn_scalar=24,
    rope_parameters={
        "full_attention": rope("linear", factor=8.0, rope_theta=1e6),
        "sliding_attention": rope("default"),
    },
)
GEMMA4 = decoder(
    "gemma4_text",
    hidden_size=64,
    num_hidden_layers=4,
    layer_types=["sliding_attention", "full_attention"] * 2,
    sliding_window=20,
    head_dim=16,
    global_head_dim=32,
    vocab_size_per_layer_input=VOCABULARY,
    final_logit_softcapping=4.0,
)
QWEN3_5 = decoder(
    "qwen3_5_text",
    layer_types=["linear_attention", "full_attention"],
    head_dim=32,
    linear_key_head_dim=32,
    linear_value_head_dim=32,
    linear_num_key_heads=2,
    linear_num_value_heads=6,
    rope_parameters=mrope([2, 1, 1], 0.25),
)
EXPERTS = {"num_experts": 5, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
TOWER = {
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "image_size": 28,
    "patch_size": 14,
}
QWEN_TOWER = {
    "depth": 1,
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_heads": 2,
    "out_hidden_size": 96,
    "patch_size": 2,
    "num_position_embeddings": 16,
    "deepstack_visual_indexes": [],
}
PHI_SWITCH = 100  # the real model changes its rotary table after 4,096 tokens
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
    "phi4mini": decoder(
        "phi3",
        "bfloat16",
        num_attention_heads=3,
        num_key_value_heads=1,
        tie_word_embeddings=True,
        max_position_embeddings=32 * PHI_SWITCH,
        original_max_position_embeddings=PHI_SWITCH,
        sliding_window=262_144,
        rope_parameters=rope(
            "longrope",
            partial_rotary_factor=0.75,
            short_factor=[1.0] * 12,
            long_factor=[1.4**pair for pair in range(12)],
        ),
    ),
    "t5": t5(num_decoder_layers=3),
    "mt5": t5(
        "mt5", "bfloat16", feed_forward_proj="gated-silu", relative_attention_max_distance=40
    ),
    "madlad": t5(
        vocab_size=320,
        d_model=256,
        d_ff=256,
        d_kv=128,
        num_heads=2,
        feed_forward_proj="gated-gelu",
        tie_word_embeddings=False,
        pad_token_id=1,
        eos_token_id=2,
    ),
    "bart": seq2seq("bart"),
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
    "smollm3": decoder("smollm3", "bfloat16", num_hidden_layers=4),
    "granite": decoder(
        "granite",
        embedding_multiplier=12.0,
        residual_multiplier=0.6,
        attention_multiplier=0.11,
        logits_scaling=1.4,
    ),
    "gemma3": GEMMA3 | {"final_logit_softcapping": 4.0},
    "gemma3-wrapped": {
        "model_type": "gemma3",
        "dtype": "bfloat16",
        "text_config": GEMMA3 | {"query_pre_attn_scalar": 30},
        "vision_config": TOWER,
        "mm_tokens_per_image": 4,
    },
    "qwen3-moe": decoder("qwen3_moe", "bfloat16", **EXPERTS, norm_topk_prob=True),
    "qwen3-partly-moe": decoder("qwen3_moe", **EXPERTS, mlp_only_layers=[0]),
    "qwen3-vl": wrapped(
        "qwen3_vl",
        decoder("qwen3_vl_text", head_dim=24, rope_parameters=mrope([4, 4, 4], 1.0)),
        QWEN_TOWER,
    ),
    "qwen3-vl-moe": wrapped(
        "qwen3_vl_moe",
        decoder("qwen3_vl_moe_text", **EXPERTS, rope_parameters=mrope([4, 4, 4], 1.0)),
        QWEN_TOWER,
    ),
    "qwen3.5": wrapped("qwen3_5", QWEN3_5, QWEN_TOWER),
    "qwen3.5-moe": QWEN3_5
    | EXPERTS
    | {"model_type": "qwen3_5_moe_text", "shared_expert_intermediate_size": 64},
    "gemma4": GEMMA4
    | {"hidden_size_per_layer_input": 32, "num_kv_shared_layers": 2, "use_double_wide_mlp": True},
    "gemma4-moe": GEMMA4
    | {
        "hidden_size_per_layer_input": 0,
        "enable_moe_block": True,
        "num_experts": 5,
        "top_k_experts": 2,
        "moe_intermediate_size": 32,
        "attention_k_eq_v": True,
        "num_global_key_value_heads": 1,
    },
    "gpt-oss": decoder(
        "gpt_oss",
        intermediate_size=64,
        head_dim=32,
        num_local_experts=5,
        num_experts_per_tok=3,
        sliding_window=20,
        rope_parameters=rope(
            "yarn", factor=4.0, original_max_position_embeddings=128, truncate=False
        ),
    ),
    "ministral3": wrapped(
        "mistral3",
        decoder(
            "ministral3",
            head_dim=32,
            rope_parameters=rope(
                "yarn",
                factor=16.0,
                original_max_position_embeddings=32,
                mscale=1.0,
                mscale_all_dim=1.0,
                llama_4_scaling_beta=0.3,
            ),
        ),
        TOWER | {"model_type": "pixtral", "head_dim": 16},
    ),
    "lfm2": decoder("lfm2", layer_types=["conv", "full_attention"], conv_bias=True),
    "lfm2-moe": decoder(
        "lfm2_moe", **EXPERTS, layer_types=["full_attention", "conv"], num_dense_layers=1
    ),
    "lfm3": decoder(
        "lfm3",
        num_hidden_layers=3,
        layer_types=["conv", "full_attention", "sliding_attention"],
        head_dim=32,
        sliding_window=20,
    ),
    "olmo3": decoder(  # a window model on the fallback
        "olmo3",
        sliding_window=20,
        layer_types=["sliding_attention", "full_attention"],
        rope_theta=500_000.0,
    ),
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
    settings = copy.deepcopy(settings)
    config = transformers.AutoConfig.for_model(settings.pop("model_type"), **settings)
    torch.manual_seed(0)
    model = _loader(config).from_config(config, dtype=torch.float32)
    if settings.get("tie_word_embeddings") is False or config.model_type == "mt5":
        model.lm_head.weight = torch.nn.Parameter(model.lm_head.weight.clone())
    with torch.no_grad():
        for name, weight in model.named_parameters():
            if weight.ndim == 2 and "A_log" not in name:
                weight.normal_(std=1.5 * weight.shape[1] ** -0.5)
                if name.endswith("Attention.q.weight"):  # T5 leaves this scale to its weights
                    weight.mul_(config.d_kv**-0.5)
                if name == "shared.weight" and getattr(config, "scale_decoder_outputs", False):
                    weight.mul_(config.d_model**0.5)
            elif weight.ndim == 3 and ".experts." in name:
                inputs = weight.shape[1 if config.model_type == "gpt_oss" else 2]
                # gpt-oss clamps its activations at 7, which only large weights reach.
                reaches_limit = config.model_type == "gpt_oss" and "gate_up" in name
                weight.normal_(std=(4 if reaches_limit else 1) * inputs**-0.5)
            elif name.endswith("linear_attn.A_log"):  # the state must outlive a few tokens
                weight.uniform_(-4, 0)
            else:
                weight.add_(0.2 * torch.randn_like(weight))
        for name, buffer in model.named_buffers():
            if name.endswith(("layer_scalar", "expert_bias")):
                buffer.add_(0.1 * torch.randn_like(buffer))
    return model.to(getattr(torch, settings["dtype"]))


def save_checkpoint(folder, settings):
    random_model(settings).save_pretrained(folder, max_shard_size="300KB")
    if "rope_theta" in settings:  # transformers no longer writes it, and mlx-lm needs it
        config = json.loads((folder / "config.json").read_text())
        (folder / "config.json").write_text(
            json.dumps(config | {"rope_theta": settings["rope_theta"]})
        )
    if settings.get("tie_word_embeddings") is False:  # as the real files say it
        config = json.loads((folder / "config.json").read_text())
        del config["scale_decoder_outputs"]
        (folder / "config.json").write_text(json.dumps(config | {"tie_word_embeddings": False}))
        save_madlad_pieces(folder)
    else:
        save_tokenizer(folder)
    return folder


def rewritten(source, folder, change):
    """A copy, whose dictionary of tensors has been through `change`."""
    tensors = {n: t for path in source.glob("*.safetensors") for n, t in load_file(path).items()}
    shutil.copytree(source, folder, ignore=shutil.ignore_patterns("model*"))
    change(tensors)
    save_file({n: t.contiguous() for n, t in tensors.items()}, folder / "model.safetensors")
    return folder


def train_pieces(path, **options):
    """A SentencePiece model of the words in this file."""
    words = sorted(set(re.findall("[a-z]+", Path(__file__).read_text())))
    with path.open("wb") as model:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(words), model_writer=model, minloglevel=2, **options
        )
    return sentencepiece.SentencePieceProcessor(str(path))


def save_madlad_pieces(folder):
    """Only a spiece.model, numbered as MADLAD's is: unknown 0, start 1, end 2, then the tags."""
    tags = ["<2de>", "<2fr>", "<2pt>", "<2zh>", "<2zh_Hant>", "<2translate>"]
    train_pieces(
        folder / "spiece.model", vocab_size=320, user_defined_symbols=tags, byte_fallback=True
    )


def reference_model(folder):
    config = transformers.AutoConfig.from_pretrained(folder)
    model = _loader(config).from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager"
    )
    return model.eval().requires_grad_(False)


def reference_logprobs(model, tokens, source=None):
    """[len(tokens), vocabulary], from one uncached pass."""
    inputs = {"input_ids": torch.tensor([tokens])}
    if model.config.is_encoder_decoder:
        inputs = {"input_ids": torch.tensor([source]), "decoder_input_ids": inputs["input_ids"]}
    return model(**inputs, use_cache=False).logits[0].log_softmax(-1).numpy()


def _loader(config):
    if config.is_encoder_decoder:
        return transformers.AutoModelForSeq2SeqLM
    if getattr(config, "vision_config", None):
        return transformers.AutoModelForImageTextToText
    return transformers.AutoModelForCausalLM
