"""What follows an encoder, ours or the fallback's: pooling, dense layers, a norm or a score.

It runs on the host, in float32, on one text at a time. So no neighbour can change a bit of it.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from backends.checkpoint.checkpoint import Checkpoint
from backends.checkpoint.embedding_modules import ENCODER, EmbeddingModule
from backends.checkpoint.kind import RERANK
from backends.checkpoint.safetensors_file import open_safetensors
from backends.checkpoint.tensors import Tensors
from backends.embedding.activations import Function, activation_named
from backends.embedding.pooling import Pooling
from backends.protocol import Floats, LoadError

SMALLEST_NORM = 1e-12  # as in torch


@dataclass(frozen=True, eq=False)
class Dense:
    weight: Floats
    bias: Floats | None
    activation: Function
    residual: Function | None = None

    def __call__(self, x: Floats) -> Floats:
        if x.shape[-1] != self.weight.shape[1]:
            inputs = self.weight.shape[1]
            raise LoadError(f"a Dense module takes {inputs} values, and is given {x.shape[-1]}")
        # Not BLAS, whose sums depend on its threads, and whose threads would fight our kernels'.
        y: Floats = np.einsum("oi,...i->...o", self.weight, x)
        if self.bias is not None:
            y += self.bias
        y = self.activation(y)
        return y + self.residual(x) if self.residual else y


@dataclass(frozen=True)
class Head:
    before_pooling: Sequence[Function]
    pooling: Pooling
    after_pooling: Sequence[Function]

    def __call__(self, rows: Floats, prompt_length: int = 0) -> Floats:
        """One text's vector. If it is not finite, that is for the caller to find."""
        with np.errstate(all="ignore"):
            for function in self.before_pooling:
                rows = function(rows)
            vector = self.pooling(rows, prompt_length)
            for function in self.after_pooling:
                vector = function(vector)
        return vector


def load_head(checkpoint: Checkpoint, modules: Sequence[EmbeddingModule], width: int) -> Head:
    """`width` is that of the encoder's rows."""
    modules = [module for module in modules if module.kind != ENCODER]
    kinds = [module.kind for module in modules]
    if kinds.count("Pooling") != 1:
        raise LoadError("its modules.json must list one Pooling module, to give one vector a text")
    place = kinds.index("Pooling")
    before = [_function(module, "token_embeddings") for module in modules[:place]]
    after = [_function(module, "sentence_embedding") for module in modules[place + 1 :]]
    if checkpoint.kind == RERANK:
        after.append(_score_activation(checkpoint))

    head = Head(before, Pooling.of(modules[place].config), after)
    outputs = dimensions_of(head, width)
    if checkpoint.kind == RERANK and outputs != 1:
        raise LoadError(f"it gives {outputs} scores for a pair, and a reranker must give one")
    return head


def dimensions_of(head: Head, width: int) -> int:
    return len(head(np.zeros((1, width), np.float32)))


def _function(module: EmbeddingModule, given: str) -> Function:
    if (wanted := module.config.get("module_input_name", given)) != given:
        raise LoadError(f"its {module.kind} module reads {wanted}, but stands where {given} is")
    return _dense(module) if module.kind == "Dense" else _normalize


def _dense(module: EmbeddingModule) -> Dense:
    arrays = {name: tensor.floats() for name, tensor in _tensors_of(module).items()}
    activation = activation_named(module.config.get("activation_function", "torch.nn.Tanh"))
    residual = None
    if module.config.get("use_residual"):
        residual = activation_named("torch.nn.Identity")
        if "residual.weight" in arrays:
            residual = Dense(arrays["residual.weight"], None, residual)
    return Dense(arrays["linear.weight"], arrays.get("linear.bias"), activation, residual)


def _tensors_of(module: EmbeddingModule) -> Tensors:
    if module.tensors is not None:
        return module.tensors
    assert module.weight_file
    if module.weight_file.suffix == ".safetensors":
        return open_safetensors([module.weight_file])
    from backends.checkpoint.pickle_file import open_pickles

    return open_pickles([module.weight_file])


def _normalize(x: Floats) -> Floats:
    length = np.sqrt(np.square(x).sum(-1, keepdims=True))
    unit: Floats = x / np.maximum(length, SMALLEST_NORM)
    return unit


def _score_activation(checkpoint: Checkpoint) -> Function:
    """sentence-transformers has kept it in three places. The newest counts."""
    config = checkpoint.config
    stated = (
        checkpoint.sentence_config.get("activation_fn")
        or (config.get("sentence_transformers") or {}).get("activation_fn")
        or config.get("sbert_ce_default_activation_function")
    )
    return activation_named(stated or "torch.nn.Sigmoid")
