"""The end of every forward pass: from the last hidden rows to a choice for each pick."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, islice
from typing import Any

from backends.ops.protocol import Matrix, Norm, Ops, Rows, Step
from backends.protocol import Choice, Span

HEAD_ROWS = 64  # the logits of a whole scored prompt could take gigabytes


@dataclass(frozen=True, eq=False)
class Head:
    norm: Norm
    matrix: Matrix

    def answer(self, step: Step, x: Rows, spans: Sequence[Span[Any]]) -> list[list[Choice]]:
        ends = accumulate(len(span.tokens) for span in spans)
        rows = [
            row
            for span, end in zip(spans, ends, strict=True)
            for row in range(end - len(span.picks), end)
        ]
        picks = [pick for span in spans for pick in span.picks]
        for start in range(0, len(rows), HEAD_ROWS):
            block = slice(start, start + HEAD_ROWS)
            logits = step.run(self._logits, step.take(x, rows[block]))
            step.choose(logits, picks[block])
        choices = iter(step.finish())
        return [list(islice(choices, len(span.picks))) for span in spans]

    def _logits(self, ops: Ops, x: Rows) -> Rows:
        return ops.linear(x, self.matrix, norm=self.norm)
