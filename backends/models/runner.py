"""The backend for every family of ours, on every device: from spans to sampled tokens."""

from collections.abc import Sequence
from itertools import islice

from backends.cache.kinds import CacheKind, Cross, Full, Window
from backends.cache.store import PageStore
from backends.checkpoint.config import Config
from backends.checkpoint.tensors import Tensors
from backends.models.family import EncoderDecoder, Family
from backends.models.weights import LayerGroup, Weights
from backends.ops.protocol import Device, PageShape, Rows, Segment, Step
from backends.protocol import ModelInfo, PendingPass, PendingToken, Span

HEAD_ROWS = 64  # the logits of a whole scored prompt could take gigabytes


class Runner:
    def __init__(self, device: Device, family: Family, config: Config, tensors: Tensors) -> None:
        weights = Weights(device, tensors)
        model = family.build(config, weights)
        self._device = device
        self._model = model
        self._encoder = model if isinstance(model, EncoderDecoder) else None
        self._page_shapes: list[PageShape] = []
        self.cache_kinds: list[CacheKind] = []
        for group, layers in weights.layer_counts.items():
            shape = PageShape(layers, group.key_heads, group.dim)
            self._page_shapes.append(shape)
            self.cache_kinds.append(
                _cache_kind(group, device.page_bytes(shape), model.context_length)
            )
        self.info = ModelInfo(
            backend=device.info.name,
            precision=tensors.precision(),
            dtype=device.info.dtype,
            context_length=model.context_length,
            vocab_size=model.vocab_size,
            batch_invariant=device.info.batch_invariant,
            step_tokens=device.info.step_tokens,
            supports_overlap=device.info.supports_overlap,
            supports_invariant_spans=device.info.supports_invariant_spans,
            long_rope_threshold=weights.long_rope_threshold,
            encoder_decoder=self._encoder is not None,
            decoder_start=(self._encoder.decoder_start,) if self._encoder else (),
            can_extend_context=self._encoder is not None,  # T5's positions are relative
        )

    def create_stores(self) -> list[PageStore]:
        return [self._device.page_store(shape) for shape in self._page_shapes]

    def submit(self, spans: Sequence[Span]) -> PendingPass:
        segments = [Segment(s.cache, s.position, len(s.tokens), s.invariant) for s in spans]
        tokens = [token for span in spans for token in span.tokens]
        with self._device.step() as step:
            self._encode_new_sources(step, spans)
            x = step.embed(self._model.embedding, tokens)
            x = step.run(self._model.forward, x, segments)
            pending = iter(self._sample(step, x, spans))
        return PendingPass([list(islice(pending, len(span.row_params))) for span in spans])

    def _encode_new_sources(self, step: Step, spans: Sequence[Span]) -> None:
        memory = [span.cache for span in spans if span.position == 0]
        if self._encoder and memory:
            segments = [Segment(cache, 0, len(cache.prompt)) for cache in memory]
            sources = [token for cache in memory for token in cache.prompt]
            step.run(self._encoder.encode, step.embed(self._model.embedding, sources), segments)

    def _sample(self, step: Step, x: Rows, spans: Sequence[Span]) -> list[PendingToken]:
        rows: list[int] = []
        end = 0
        for span in spans:
            end += len(span.tokens)
            rows += range(end - len(span.row_params), end)
        row_params = [params for span in spans for params in span.row_params]

        pending: list[PendingToken] = []
        for start in range(0, len(rows), HEAD_ROWS):
            block = slice(start, start + HEAD_ROWS)
            logits = step.run(self._model.logits, step.take(x, rows[block]))
            pending += step.sample(logits, row_params[block])
        return pending


def _cache_kind(group: LayerGroup, page_bytes: int, context: int) -> CacheKind:
    if group.cross:
        return Cross(page_bytes)
    if group.window and group.window < context:
        return Window(page_bytes, group.window)
    return Full(page_bytes)
