"""The backend for every family of ours, on every device: from spans to sampled tokens."""

from collections.abc import Sequence
from itertools import islice

import numpy as np

from backends.cache.store import PageStore
from backends.checkpoint.config import Config
from backends.checkpoint.tensors import Tensors
from backends.models.decoder import Decoder
from backends.models.family import EncoderDecoder, Family
from backends.models.picture_input import PictureInput, feeds_pictures
from backends.models.weights import Weights
from backends.ops.protocol import Device, Rows, Segment, Step
from backends.protocol import ModelInfo, PendingPass, PendingToken, Span

HEAD_ROWS = 64  # the logits of a whole scored prompt could take gigabytes


class Runner:
    def __init__(self, device: Device, family: Family, config: Config, tensors: Tensors) -> None:
        weights = Weights(device, tensors)
        model = family.build(config, weights)
        weights.refuse_unread()
        self.device = device
        self.model = model
        self._pictures = PictureInput(model, config, on_grid=weights.rope_has_axes)
        self._encoder = model if isinstance(model, EncoderDecoder) else None
        self._cache_layout = weights.cache_layout
        self.cache_kinds = weights.cache_layout.kinds(device, model.context_length)
        self.info = ModelInfo(
            backend=device.info.name,
            precision=tensors.precision(),
            dtype=device.info.dtype,
            context_length=model.context_length,
            vocab_size=model.vocab_size,
            batch_invariant=device.info.batch_invariant,
            step_tokens=device.info.step_tokens,
            quantised_cache=device.info.quantised_cache,
            supports_overlap=device.info.supports_overlap,
            supports_invariant_spans=device.info.supports_invariant_spans,
            long_rope_threshold=weights.long_rope_threshold,
            encoder_decoder=self._encoder is not None,
            decoder_start=(self._encoder.decoder_start,) if self._encoder else (),
            can_extend_context=self._encoder is not None,  # T5's positions are relative
        )

    def create_stores(self) -> list[PageStore]:
        return self._cache_layout.create_stores(self.device)

    def submit(self, spans: Sequence[Span]) -> PendingPass:
        segments = [self._pictures.placed(_begin_segment(span), span) for span in spans]
        rows = _last_rows(spans, [len(span.row_params) for span in spans])
        with self.device.step() as step:
            self._encode_new_sources(step, spans)
            if any(map(feeds_pictures, spans)):
                forward, embedded = self._pictures.embed(step, spans)
            else:
                forward = self.model.forward
                embedded = self._embed_spans(step, spans)
            x = hidden = step.run(forward, embedded, segments)
            if self.model.tail and rows:
                x = step.join([step.take(x, rows), step.take(embedded, rows)])
                x = step.run(self.model.tail, x, _sampled_segments(spans, segments))
                rows = list(range(len(rows)))
            pending = iter(self._sample(step, x, rows, spans))
            if any(span.hidden_out is not None for span in spans):
                self._fill_hidden_out(step, hidden, spans)
        return PendingPass([list(islice(pending, len(span.row_params))) for span in spans])

    def _embed_spans(self, step: Step, spans: Sequence[Span]) -> Rows:
        return self._embed(step, [token for span in spans for token in span.tokens])

    def _embed(self, step: Step, tokens: Sequence[int | PendingToken]) -> Rows:
        parts = [step.embed(table, tokens) for table in self.model.embeddings]
        return step.join(parts) if len(parts) > 1 else parts[0]

    def _encode_new_sources(self, step: Step, spans: Sequence[Span]) -> None:
        memory = [span.cache for span in spans if span.position == 0]
        if self._encoder and memory:
            segments = [Segment(cache, 0, len(cache.prompt)) for cache in memory]
            sources = [token for cache in memory for token in cache.prompt]
            step.run(self._encoder.encode, self._embed(step, sources), segments)

    def _sample(
        self, step: Step, x: Rows, rows: Sequence[int], spans: Sequence[Span]
    ) -> list[PendingToken]:
        row_params = [params for span in spans for params in span.row_params]
        pending: list[PendingToken] = []
        for start in range(0, len(rows), HEAD_ROWS):
            block = slice(start, start + HEAD_ROWS)
            logits = step.run(self.model.logits, step.take(x, rows[block]))
            pending += step.sample(logits, row_params[block])
        return pending

    def _fill_hidden_out(self, step: Step, x: Rows, spans: Sequence[Span]) -> None:
        assert isinstance(self.model, Decoder)
        counts = [0 if span.hidden_out is None else len(span.hidden_out) for span in spans]
        normed = step.run(self.model.final_norm, step.take(x, _last_rows(spans, counts)))
        parts = np.split(step.download(normed), np.cumsum(counts))
        for span, part in zip(spans, parts, strict=False):
            if span.hidden_out is not None:
                span.hidden_out[:] = part


def _begin_segment(span: Span) -> Segment:
    replayed = span.cache.advance_state(span.position, span.end, span.tentative)
    count = len(span.tokens)
    return Segment(span.cache, span.position, count, span.invariant, replayed, span.tentative)


def _last_rows(spans: Sequence[Span], counts: Sequence[int]) -> list[int]:
    """So many of each span."""
    rows: list[int] = []
    end = 0
    for span, count in zip(spans, counts, strict=True):
        end += len(span.tokens)
        rows += range(end - count, end)
    return rows


def _sampled_segments(spans: Sequence[Span], segments: Sequence[Segment]) -> list[Segment]:
    return [
        Segment(
            span.cache, span.end - count, count, span.invariant, bidirectional=fed.bidirectional
        )
        for span, fed in zip(spans, segments, strict=True)
        if (count := len(span.row_params))
    ]
