"""How a decoder takes pictures: their rows in place of tokens', and their positions on a grid.

A picture's row begins with what replaces the embedded token. Any further columns are Qwen3-VL's
DeepStack, to be added after each of the first layers.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from backends.checkpoint.config import Config
from backends.models.decoder import Decoder
from backends.models.family import Model
from backends.models.mrope import AXES
from backends.ops.protocol import Ops, Rows, Segment, Stage, Step
from backends.protocol import Floats, PictureRun, Span


class PictureInput:
    def __init__(self, model: Model, config: Config, *, on_grid: bool) -> None:
        self._model = model
        self._config = config
        self._on_grid = on_grid

    def placed(self, segment: Segment, span: Span) -> Segment:
        if not span.pictures or span.pictures[0].positions.start >= span.end:
            return segment
        fed = range(span.position, span.end)
        bidirectional = [run for run, _ in _fed_runs(span) if run.bidirectional]
        if any(run.positions != fed for run in bidirectional):
            raise ValueError("a picture whose rows see each other must be a span of its own")
        coordinates = _coordinates(span.pictures, fed) if self._on_grid else None
        return replace(segment, bidirectional=bool(bidirectional), coordinates=coordinates)

    def embed(self, step: Step, spans: Sequence[Span]) -> tuple[Stage, Rows]:
        """The rows of a pass that feeds pictures, and the stage that takes them."""
        tokens = [token for span in spans for token in span.tokens]
        rows, values = _picture_rows(spans)
        for row in rows:  # which is what Gemma 4 looks up in its layers' own table
            tokens[row] = self._config.get("pad_token_id") or 0
        width = self._config["hidden_size"]
        parts = [step.embed(table, tokens) for table in self._model.embeddings]
        parts[0] = step.put(parts[0], rows, values[:, :width])

        forward = self._model.forward
        if depth := values.shape[1] // width - 1:
            assert isinstance(self._model, Decoder)
            forward = DeepStack(self._model, width, depth)
            deep = np.zeros((len(tokens), depth * width), np.float32)
            deep[rows] = values[:, width:]
            parts.append(step.upload(deep))
        return forward, step.join(parts) if len(parts) > 1 else parts[0]


@dataclass(frozen=True)
class DeepStack:
    decoder: Decoder
    width: int
    depth: int

    def __call__(self, ops: Ops, embedded: Rows) -> Rows:
        x = ops.columns(embedded, 0, self.width)
        for number, layer in enumerate(self.decoder.layers, 1):
            x = layer(ops, x)
            if number <= self.depth:
                start = number * self.width
                x = ops.add(x, ops.columns(embedded, start, start + self.width))
        return x


def feeds_pictures(span: Span) -> bool:
    return bool(span.pictures) and any(_fed_runs(span))


def _fed_runs(span: Span) -> Iterator[tuple[PictureRun, range]]:
    """The runs that the span meets, each with the positions that it feeds of them."""
    for run in span.pictures:
        if fed := range(max(run.positions.start, span.position), min(run.positions.stop, span.end)):
            yield run, fed


def _picture_rows(spans: Sequence[Span]) -> tuple[list[int], Floats]:
    """Which rows of the pass are pictures', and their values."""
    rows: list[int] = []
    values = []
    first_row = 0
    for span in spans:
        for run, fed in _fed_runs(span):
            assert run.rows is not None
            rows += (first_row + position - span.position for position in fed)
            values.append(run.rows[fed.start - run.positions.start :][: len(fed)])
        first_row += len(span.tokens)
    return rows, np.concatenate(values)


def _coordinates(runs: Sequence[PictureRun], fed: range) -> NDArray[np.int32]:
    """Qwen's M-RoPE. A picture takes up as many positions as its longer side has rows."""
    positions = np.arange(fed.start, fed.stop)
    coordinates = np.repeat(positions[:, None], AXES, 1).astype(np.int32)
    for run in runs:
        count = len(run.positions)
        within = positions - run.positions.start
        inside = (within >= 0) & (within < count)
        line, column = np.divmod(within[inside], run.columns)
        coordinates[inside] += np.stack([0 * line, line, column], 1) - within[inside, None]
        coordinates[within >= count] -= count - max(count // run.columns, run.columns)
    return coordinates
