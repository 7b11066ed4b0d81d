"""Other decoder families, through mlx-lm's own model."""

from collections.abc import Sequence
from typing import Any

import mlx.core as mx
from mlx_lm.models import cache as caches
from mlx_lm.utils import load_model

from backends.checkpoint.checkpoint import Checkpoint
from backends.fallback.backend import LibraryCache, LibraryModel, safe_context
from backends.mlx import sampler
from backends.protocol import Choice, ModelInfo, Pick


class MlxLmModel(LibraryModel):
    def __init__(self, checkpoint: Checkpoint, device: str, dtype: str) -> None:
        folder = checkpoint.weight_files[0].parent
        self._model, _ = load_model(folder, lazy=True, model_config=dict(checkpoint.config))
        self._model.set_dtype(getattr(mx, dtype))
        mx.eval(self._model)  # a lazy array cannot be used on another thread
        config = checkpoint.config.get("text_config", checkpoint.config)
        info = ModelInfo(
            backend=f"mlx-lm ({device})",
            precision=checkpoint.tensors.precision(),
            dtype=dtype,
            context=safe_context(config),
            vocabulary=self._model(mx.array([[0]])).shape[-1],
            batch_invariant=False,
            packs_spans=False,
        )
        super().__init__(info)

    def _run(
        self, cache: LibraryCache, tokens: Sequence[int], picks: Sequence[Pick]
    ) -> list[Choice]:
        cache.state = cache.state or caches.make_prompt_cache(self._model)
        logits = self._model(mx.array([list(tokens)]), cache=cache.state)
        pending = sampler.choose(logits[0, -len(picks) :], picks) if picks else []
        mx.eval([layer.state for layer in cache.state], [p.results.array for p in pending[:1]])
        return [choice.read() for choice in pending]

    def _can_rewind(self, state: Any) -> bool:
        return all(type(layer) is caches.KVCache for layer in state)

    def _drop_last(self, state: Any, count: int) -> None:
        caches.trim_prompt_cache(state, count)

    def _bytes(self, state: Any) -> int:
        return sum(layer.nbytes for layer in state)
