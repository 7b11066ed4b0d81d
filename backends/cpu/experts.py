"""Records a mixture of experts. The routing happens in the program, so one recording serves all."""

from backends.checkpoint.quantisation.formats import Quant
from backends.cpu.arguments import (
    ACTIVATIONS,
    QUANT_GROUP,
    QUANT_GROUP_BYTES,
    ROW_BLOCK,
    ActivateArgs,
    CombineArgs,
    ExpertBlock,
    ExpertLinearArgs,
    GatherArgs,
    LinearArgs,
    QuantisePairsArgs,
    RouteArgs,
    SortPairsArgs,
)
from backends.cpu.buffers import CpuVector
from backends.cpu.entry_points import Kernels
from backends.cpu.matrix import Matrix
from backends.cpu.program import Tape, TapeRows
from backends.cpu.tasks import elementwise_tasks, most_tasks, row_tasks
from backends.ops.protocol import ClampedSwiglu, Experts


class ExpertsRecorder:
    def __init__(
        self,
        kernels: Kernels,
        threads: int,
        tape: Tape,
        experts: Experts[Matrix, CpuVector],
        rows: int,
    ) -> None:
        self._kernels = kernels
        self._threads = threads
        self._tape = tape
        self._experts = experts
        self._routing = experts.routing
        self._rows = rows
        self._pairs = rows * experts.routing.top_k
        self._max_blocks = min(self._pairs, experts.routing.experts + self._pairs // ROW_BLOCK)
        self._weights = tape.rows(1, self._pairs)
        self._places = tape.integers(1, self._pairs)  # of each pair, once they are sorted
        self._blocks = tape.integers(1, self._max_blocks * len(ExpertBlock._fields))

    def record(self, x: TapeRows, logits: TapeRows, residual: TapeRows | None) -> TapeRows:
        experts = self._experts
        self._sort(self._route(logits))
        inner = experts.gate.outputs // self._routing.experts
        gate_up = self._products(self._gather(x), [experts.gate, experts.up], inner)
        results = self._products(self._activate(gate_up), [experts.down], x.width)
        return self._combine(results, residual)

    def _route(self, logits: TapeRows) -> TapeRows:
        routing = self._routing
        chosen = self._tape.integers(1, self._pairs)
        scratch = self._tape.rows(2 * self._threads, routing.experts)
        record = RouteArgs(
            rows=self._rows,
            experts=routing.experts,
            top_k=routing.top_k,
            logits=logits.address,
            logits_stride=logits.stride,
            sigmoid=routing.scores == "sigmoid",
            normalise=routing.normalise,
            selection_bias=routing.selection_bias.address if routing.selection_bias else 0,
            scales=routing.scales.address if routing.scales else 0,
            chosen=chosen.address,
            weights=self._weights.address,
            scratch=scratch.address,
            scratch_stride=scratch.stride,
        )
        self._tape.add(self._kernels.route, min(self._rows, self._threads), record)
        return chosen

    def _sort(self, chosen: TapeRows) -> None:
        counters = self._tape.integers(1, self._routing.experts)
        record = SortPairsArgs(
            pairs=self._pairs,
            experts=self._routing.experts,
            chosen=chosen.address,
            counters=counters.address,
            places=self._places.address,
            blocks=self._blocks.address,
            max_blocks=self._max_blocks,
        )
        self._tape.add(self._kernels.sort_pairs, 1, record)

    def _gather(self, x: TapeRows) -> TapeRows:
        out = self._tape.rows(self._pairs, x.width)
        record = GatherArgs(
            rows=self._rows,
            top_k=self._routing.top_k,
            width=x.width,
            x=x.address,
            x_stride=x.stride,
            out=out.address,
            out_stride=out.stride,
            places=self._places.address,
        )
        self._tape.add(self._kernels.gather, row_tasks(out.count, out.width, self._threads), record)
        return out

    def _products(self, x: TapeRows, matrices: list[Matrix], outputs: int) -> TapeRows:
        """Side by side."""
        out = self._tape.rows(self._pairs, len(matrices) * outputs)
        scratch = self._tape.integers(self._threads, len(LinearArgs._fields))
        tasks_per_block = -(-most_tasks(self._threads) // self._max_blocks)
        sources: dict[Quant | None, tuple[TapeRows, int]] = {None: (x, x.stride)}
        for index, matrix in enumerate(matrices):
            (part,) = matrix.parts
            if part.quant and part.quant not in sources:
                sources[part.quant] = self._quantise(x, part.quant)
            source, stride = sources[part.quant]
            record = ExpertLinearArgs(
                kernel=part.kernel,
                blocks=self._blocks.address,
                tasks_per_block=tasks_per_block,
                depth=x.width,
                x=source.address,
                x_stride=stride,
                out=out.address + 4 * index * outputs,
                out_stride=out.stride,
                outputs=outputs,
                weights=part.address,
                panels=part.count // self._routing.experts,
                panel_bytes=part.panel_bytes,
                bias=matrix.bias.address if matrix.bias else 0,
                scratch=scratch.address,
                scratch_stride=scratch.stride,
            )
            self._tape.add(self._kernels.expert_linear, self._max_blocks * tasks_per_block, record)
        return out

    def _quantise(self, x: TapeRows, quant: Quant) -> tuple[TapeRows, int]:
        """The records, and their bytes for each row."""
        row_bytes = x.width // QUANT_GROUP * QUANT_GROUP_BYTES
        out = self._tape.rows(1, x.count * row_bytes // 4)
        record = QuantisePairsArgs(
            self._blocks.address, x.width, x.address, x.stride, out.address, quant.zero, quant.group
        )
        self._tape.add(self._kernels.quantise_pairs, self._max_blocks, record)
        return out, row_bytes

    def _activate(self, x: TapeRows) -> TapeRows:
        activation = self._experts.activation
        out = self._tape.rows(x.count, x.width // 2)
        record = ActivateArgs(
            x.count, out.width, x.address, x.stride, out.address, out.stride, 0, 1
        )
        if isinstance(activation, ClampedSwiglu):
            record = record._replace(alpha=float(activation.alpha), limit=float(activation.limit))
        else:
            record = record._replace(activation=ACTIVATIONS.index(activation))
        tasks = elementwise_tasks(out.count * out.width, self._threads)
        self._tape.add(self._kernels.activate, tasks, record)
        return out

    def _combine(self, x: TapeRows, residual: TapeRows | None) -> TapeRows:
        out = self._tape.rows(self._rows, x.width)
        record = CombineArgs(
            rows=self._rows,
            top_k=self._routing.top_k,
            width=x.width,
            x=x.address,
            x_stride=x.stride,
            out=out.address,
            out_stride=out.stride,
            places=self._places.address,
            weights=self._weights.address,
            residual=residual.address if residual else 0,
            residual_stride=residual.stride if residual else 0,
        )
        tasks = elementwise_tasks(x.count * x.width, self._threads)
        self._tape.add(self._kernels.combine, tasks, record)
        return out
