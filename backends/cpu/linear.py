"""Records a matrix product, with the kernel that suits the weights' format and the row count."""

from backends.checkpoint.quantisation.formats import Quant
from backends.cpu.arguments import (
    DEPTH_SLICE,
    QUANT_GROUP,
    QUANT_GROUP_BYTES,
    ROW_BLOCK,
    BlockedLinearArgs,
    LinearArgs,
    QuantiseArgs,
)
from backends.cpu.entry_points import Kernels
from backends.cpu.matrix import Matrix, Part
from backends.cpu.program import Tape, TapeRows
from backends.cpu.target import round_up
from backends.cpu.tasks import elementwise_tasks, most_tasks

MOST_BLOCK_ROWS = 264  # a slice of them takes a third of a second-level cache
FEWEST_BLOCK_ROWS = 24
WIDEST_TILE = 64  # columns


class LinearRecorder:
    def __init__(self, kernels: Kernels, threads: int, tape: Tape) -> None:
        self._kernels = kernels
        self._threads = threads
        self._tape = tape

    def record(self, x: TapeRows, matrix: Matrix, residual: TapeRows | None) -> TapeRows:
        out = self._tape.rows(x.count, matrix.outputs)
        for part in matrix.parts:
            product = LinearArgs(
                rows=x.count,
                depth=x.width,
                x=x.address,
                x_stride=x.stride,
                remainders=0,
                out=out.address + part.column,
                out_stride=out.stride,
                weights=part.address,
                panels=part.count,
                panel_bytes=part.panel_bytes,
                bias=matrix.bias.address + part.column if matrix.bias else 0,
                residual=residual.address + part.column if residual else 0,
                residual_stride=residual.stride if residual else 0,
                runs=min(part.count, most_tasks(self._threads)),
            )
            if part.quant:
                codes, stride, remainders = self._quantise(x, part.quant, matrix.has_outliers)
                product = product._replace(x=codes.address, x_stride=stride, remainders=remainders)
            if part.quant or x.count <= ROW_BLOCK:
                # Only where the panels are too few do tasks share one, and each read it.
                shares = min(_row_blocks(x), most_tasks(self._threads) // product.runs)
                self._tape.add(part.kernel, shares * product.runs, product)
            else:
                self._add_blocked(product, part)
        return out

    def _add_blocked(self, product: LinearArgs, part: Part) -> None:
        """The tasks form a grid, of blocks of rows by runs of panels."""
        wanted = most_tasks(self._threads)
        blocks = -(-product.rows // MOST_BLOCK_ROWS)
        runs = min(-(-wanted // blocks), -(-part.panels.outputs // WIDEST_TILE))
        blocks = max(blocks, min(wanted // runs, product.rows // FEWEST_BLOCK_ROWS))
        scratch = self._tape.rows(self._threads, DEPTH_SLICE * WIDEST_TILE)
        fields = product._replace(runs=runs)._asdict()
        del fields["remainders"]
        record = BlockedLinearArgs(
            **fields,
            is_bfloat16=part.panels.format == "bfloat16",
            scratch=scratch.address,
            scratch_stride=scratch.stride,
        )
        self._tape.add(self._kernels.blocked_linear, blocks * runs, record)

    def _quantise(self, x: TapeRows, quant: Quant, twice: bool) -> tuple[TapeRows, int, int]:
        """The records, their bytes for each row, and the address of the second set, if any."""
        row_bytes = x.width // QUANT_GROUP * QUANT_GROUP_BYTES
        out = self._tape.rows(1 + twice, x.count * row_bytes // 4)
        remainders = out.address + out.stride if twice else 0
        record = QuantiseArgs(
            x.count, x.width, x.address, x.stride, out.address, remainders, quant.zero, quant.group
        )
        tasks = elementwise_tasks(x.count * x.width, self._threads)
        self._tape.add(self._kernels.quantise, round_up(tasks, _row_blocks(x)), record)
        return out, row_bytes, remainders


def _row_blocks(x: TapeRows) -> int:
    return -(-x.count // ROW_BLOCK)
