"""Other decoder families, through mlx-lm's own model."""

from collections.abc import Sequence
from typing import Any

import mlx.core as mx
from mlx.utils import tree_flatten
from mlx_lm.models import cache as caches
from mlx_lm.utils import load_model

from backends.checkpoint.checkpoint import Checkpoint
from backends.fallback.mlx_lm_config import mlx_lm_config
from backends.fallback.model import FallbackModel, State, safe_context
from backends.mlx import sampler
from backends.mlx.faults import memory_errors
from backends.ops.protocol import step_tokens_on
from backends.protocol import ModelInfo, SampledToken, SamplingParams


class MlxLmModel(FallbackModel):
    def __init__(self, checkpoint: Checkpoint, device: str, dtype: str) -> None:
        folder = checkpoint.weight_files[0].parent
        self._model, _ = load_model(
            folder, lazy=True, model_config=mlx_lm_config(checkpoint.config)
        )
        _cast(self._model, getattr(mx, dtype))
        mx.eval(self._model)  # a lazy array cannot be used on another thread
        config = checkpoint.config.get("text_config", checkpoint.config)
        info = ModelInfo(
            backend=f"mlx-lm ({device})",
            precision=checkpoint.tensors.precision(),
            dtype=dtype,
            context_length=safe_context(config),
            vocab_size=self._model(mx.array([[0]])).shape[-1],
            batch_invariant=False,
            step_tokens=step_tokens_on(device),
            supports_batching=False,
        )
        super().__init__(info)

    @memory_errors()
    def _run(
        self,
        state: State,
        source: Sequence[int],
        tokens: Sequence[int],
        row_params: Sequence[SamplingParams],
    ) -> list[SampledToken]:
        state.cache = state.cache or caches.make_prompt_cache(self._model)
        logits = self._model(mx.array([list(tokens)]), cache=state.cache)
        layers = [layer.state for layer in state.cache]
        if not row_params:
            mx.eval(layers)
            return []
        results = sampler.Results(logits[0, -len(row_params) :], row_params)
        mx.eval(layers, results.array)
        return [sampled.wait() for sampled in results.pending_tokens()]

    def _can_rewind(self, cache: Any) -> bool:
        return all(type(layer) is caches.KVCache for layer in cache)

    def _drop_last(self, cache: Any, count: int) -> None:
        caches.trim_prompt_cache(cache, count)
        for layer in cache:  # or it would keep room for all that was dropped
            layer.keys, layer.values = layer.keys_and_values()

    def _bytes(self, cache: Any) -> int:
        return sum(layer.nbytes for layer in cache)


def _cast(model: Any, dtype: mx.Dtype) -> None:
    """A model's `cast_predicate` spares the parameters that need their stored precision."""
    may_cast = getattr(model, "cast_predicate", lambda name: True)
    parameters: dict[str, mx.array] = dict(tree_flatten(model.parameters()))
    converted = [
        (name, array.astype(dtype))
        for name, array in parameters.items()
        if mx.issubdtype(array.dtype, mx.floating) and may_cast(name)
    ]
    model.load_weights(converted, strict=False)
