"""Tiny Qwen3.5 checkpoints with an MTP head, and that head in plain torch."""

import copy
import json

import numpy as np
import torch
from safetensors.torch import load_file

from backends.checkpoint.checkpoint import Source
from backends.loader.load_mtp_head import load_mtp_head
from backends.loader.open_checkpoint import open_checkpoint
from backends.protocol import Span
from gateway.engine.kv_cache_allocator import KvCacheAllocator, run_pass
from gateway.engine.limits import EngineLimits
from tests.support.checkpoints import reference_model, rewritten
from tests.support.contract import full_logprobs, load, table

NORMS = ("norm", "pre_fc_norm_embedding", "pre_fc_norm_hidden")


def with_random_head(source, folder):
    return _with_head(source, folder, lambda tensors: tensors.update(random_head(tensors)))


def with_skilled_head(source, folder, head_layer_scale=0.005):
    """The model's layers are turned down, so the last token says most about the next one.

    Its head passes that token's embedding on, and so is often right, but not always.
    """

    def change(tensors):
        head = random_head(tensors)
        width = len(head["mtp.fc.weight"])
        (final_norm,) = (name for name in tensors if name.endswith("model.norm.weight"))
        head["mtp.norm.weight"] = tensors[final_norm].clone()
        head["mtp.pre_fc_norm_embedding.weight"] = torch.zeros(width)
        head["mtp.fc.weight"] = torch.eye(width, 2 * width) + 0.02 * head["mtp.fc.weight"]
        tensors.update(head)
        for name in tensors:
            if any(output in name for output in ("o_proj", "out_proj", "down_proj")):
                scale = head_layer_scale if name in head else 0.005
                tensors[name] = scale * tensors[name]

    return _with_head(source, folder, change)


def random_head(tensors):
    """Its layer is the model's own layer of full attention, with each tensor shuffled."""
    random = torch.Generator().manual_seed(0)
    head = {}
    for name, tensor in tensors.items():
        if part := name.partition(".layers.1.")[2]:
            order = torch.randperm(tensor.numel(), generator=random)
            head[f"mtp.layers.0.{part}"] = tensor.flatten()[order].view_as(tensor)
    width = len(head["mtp.layers.0.input_layernorm.weight"])
    for norm in NORMS:
        head[f"mtp.{norm}.weight"] = 0.3 * torch.randn(width, generator=random)
    head["mtp.fc.weight"] = torch.randn(width, 2 * width, generator=random) * width**-0.5
    return head


def load_with_head(path, threads=2, on="cpu", **source):
    backend = load(path, threads, on, **source)
    return backend, load_mtp_head(open_checkpoint(Source(str(path), **source)), backend)


class ReferenceHead:
    """transformers has no such head, but it has the layer."""

    def __init__(self, folder):
        model = reference_model(folder)
        self._text = getattr(model.model, "language_model", model.model)
        self._output = model.lm_head
        self._tensors = load_file(folder / "model.safetensors")
        self._layer = copy.deepcopy(self._text.layers[1])
        self._layer.load_state_dict({n: self._of_layer(n) for n in self._layer.state_dict()})

    def hidden_rows(self, tokens):
        """The model's, after its last norm."""
        return self._text(input_ids=torch.tensor([tokens]), use_cache=False).last_hidden_state[0]

    def run(self, tokens, hidden):
        """The logprobs after each token, and the head's own hidden rows."""
        embedded = self._text.embed_tokens(torch.tensor(tokens))
        embedded = self._norm(embedded, "pre_fc_norm_embedding")
        hidden = self._norm(hidden, "pre_fc_norm_hidden")
        x = torch.cat([embedded, hidden], 1)[None] @ self._tensors["mtp.fc.weight"].T
        count = len(tokens)
        rotation = self._text.rotary_emb(x, torch.arange(count).expand(3, 1, count))
        mask = torch.full((count, count), -torch.inf).triu(1)[None, None]
        x = self._norm(self._layer(x, position_embeddings=rotation, attention_mask=mask)[0], "norm")
        return self._output(x).log_softmax(-1).numpy(), x

    def _norm(self, x, name):
        weight = 1 + self._tensors[f"mtp.{name}.weight"]
        return torch.nn.functional.rms_norm(x, weight.shape, weight, self._text.config.rms_norm_eps)

    def _of_layer(self, name):
        """A file has each expert by itself, and transformers holds them stacked."""
        name = f"mtp.layers.0.{name}"
        if name in self._tensors:
            return self._tensors[name]
        module, _, kind = name.rpartition(".")
        parts = ("gate_proj", "up_proj") if kind == "gate_up_proj" else (kind,)
        experts = [
            torch.cat([self._tensors[f"{module}.{expert}.{part}.weight"] for part in parts])
            for expert in range(self._text.config.num_experts)
        ]
        return torch.stack(experts)


def _with_head(source, folder, change):
    rewritten(source, folder, change)
    config = json.loads((folder / "config.json").read_text())
    config.get("text_config", config)["mtp_num_hidden_layers"] = 1
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def head_logprobs(backend, head, tokens):
    """The head's, after each token but the first, from the rows that the model gives it."""
    hidden = np.empty((len(tokens) - 1, head.hidden_size), np.float32)
    memory = KvCacheAllocator(EngineLimits(2**32))
    run_pass(backend, [Span(memory.new_cache(backend, tokens), 0, tokens[:-1], hidden_out=hidden)])
    row_params = full_logprobs(head, len(hidden))
    span = Span(memory.new_cache(head, tokens), 0, tokens[1:], row_params, hidden_in=hidden)
    return table(run_pass(head, [span])[0])
