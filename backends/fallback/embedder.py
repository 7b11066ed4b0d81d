"""A sentence-transformers checkpoint: transformers' encoder, then the modules that it lists."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
import transformers
from numpy.typing import NDArray
from safetensors.torch import load_file
from torch.nn import functional

from backends.checkpoint.checkpoint import Checkpoint
from backends.checkpoint.config import Config
from backends.checkpoint.embedding_modules import ENCODER, EmbeddingModule
from backends.checkpoint.hub.folder import read_json
from backends.checkpoint.kind import is_encoder_decoder
from backends.fallback.model import UNSTATED_CONTEXT
from backends.fallback.transformers_model import load_pretrained
from backends.protocol import ModelInfo

Module = Callable[[torch.Tensor], torch.Tensor]


def _weighted_mean(x: torch.Tensor) -> torch.Tensor:
    weights = torch.arange(1, len(x) + 1, device=x.device, dtype=x.dtype)
    return weights @ x / weights.sum()


# In the order in which several are joined, under their newer names and their older flags.
POOLINGS: Sequence[tuple[str, str, Module]] = (
    ("cls", "cls_token", lambda x: x[0]),
    ("max", "max_tokens", lambda x: x.amax(0)),
    ("mean", "mean_tokens", lambda x: x.mean(0)),
    ("mean_sqrt_len_tokens", "mean_sqrt_len_tokens", lambda x: x.sum(0) / len(x) ** 0.5),
    ("weightedmean", "weightedmean_tokens", _weighted_mean),
    ("lasttoken", "lasttoken", lambda x: x[-1]),
)


def _pooling(config: Config) -> Module:
    flagged = [name for name, flag, _ in POOLINGS if config.get(f"pooling_mode_{flag}")]
    named = config.get("pooling_mode") or flagged or "mean"
    by_name = {name: pool for name, _, pool in POOLINGS}
    pools = [by_name[name] for name in ([named] if isinstance(named, str) else named)]
    return lambda x: torch.cat([pool(x) for pool in pools])


class SentenceEmbedder:
    def __init__(self, checkpoint: Checkpoint, device: str) -> None:
        loader: Any = transformers.AutoModel
        if is_encoder_decoder(checkpoint.config):  # such as sentence-t5, which has no decoder
            loader = transformers.AutoModelForTextEncoding
        self._model = load_pretrained(checkpoint, device, "float32", loader)
        self._folder = checkpoint.files.folder
        after_encoder = [each for each in checkpoint.embedding_modules if each.kind != ENCODER]
        self._modules = [self._module(each, device) for each in after_encoder]
        settings = self._optional("sentence_bert_config.json")
        self._lowers = settings.get("do_lower_case", False)
        usage = self._optional("config_sentence_transformers.json")
        self._prefix: str = usage.get("prompts", {}).get(usage.get("default_prompt_name"), "")
        limits = (
            getattr(self._model.config, "max_position_embeddings", UNSTATED_CONTEXT),
            checkpoint.tokenizer_config.get("model_max_length", 2**30),
        )
        self.info = ModelInfo(
            backend=f"transformers ({device})",
            precision=checkpoint.tensors.precision(),
            dtype="float32",
            context_length=int(settings.get("max_seq_length") or min(limits)),
            vocab_size=self._model.config.vocab_size,
            batch_invariant=False,
        )
        self.dimensions = len(self.embed([0]))

    def preprocess(self, text: str) -> str:
        text = (self._prefix + text).strip()
        return text.lower() if self._lowers else text

    @torch.inference_mode()
    def embed(self, ids: Sequence[int]) -> NDArray[np.float32]:
        x = self._model(torch.tensor([ids], device=self._model.device)).last_hidden_state[0]
        for module in self._modules:
            x = module(x)
        vector: NDArray[np.float32] = x.cpu().numpy()
        if not np.isfinite(vector).all():
            raise FloatingPointError("the model gave a vector that is not finite")
        return vector

    def _module(self, module: EmbeddingModule, device: str) -> Module:
        if module.kind == "Normalize":
            return partial(functional.normalize, dim=0)
        assert module.config_file
        config = read_json(module.config_file)
        if module.kind == "Pooling":
            return _pooling(config)
        assert module.weight_file
        if module.weight_file.suffix == ".safetensors":
            stored = load_file(module.weight_file, device)
        else:
            stored = torch.load(module.weight_file, device, weights_only=True)
        weights = {name.removeprefix("linear."): tensor.float() for name, tensor in stored.items()}
        activation: Module = getattr(torch.nn, config["activation_function"].rpartition(".")[2])()
        return lambda x: activation(functional.linear(x, **weights))

    def _optional(self, name: str) -> dict[str, Any]:
        return read_json(path) if (path := self._folder / name).exists() else {}
