"""Records the ops that keep a recurrent state."""

from backends.cpu.arguments import ACTIVATIONS, ConvolveArgs, DeltaRuleArgs, StoreRingArgs
from backends.cpu.buffers import CpuVector
from backends.cpu.entry_points import Kernels
from backends.cpu.program import Tape, TapeRows
from backends.cpu.tables import StateSegments
from backends.ops.protocol import Convolution, DeltaRule, StateArray


class RecurrentRecorder:
    def __init__(self, kernels: Kernels, threads: int, tape: Tape, segments: int) -> None:
        self._kernels = kernels
        self._threads = threads
        self._tape = tape
        self._segments = segments

    def convolve(self, x: TapeRows, convolution: Convolution[CpuVector]) -> TapeRows:
        history = convolution.history
        out = self._tape.rows(x.count, x.width)
        record = ConvolveArgs(
            segments=self._tape.table(StateSegments(history.group)),
            segment_count=self._segments,
            width=x.width,
            x=x.address,
            x_stride=x.stride,
            out=out.address,
            out_stride=out.stride,
            taps=convolution.taps,
            weight=convolution.weight.address,
            bias=convolution.bias.address if convolution.bias else 0,
            activation=ACTIVATIONS.index(convolution.activation),
            history=4 * history.offset,
            history_length=history.shape[0],
        )
        self._tape.add(self._kernels.convolve, self._threads, record)
        self._store(x, history, reach=convolution.taps - 1)
        return out

    def delta_rule(self, qkv: TapeRows, ba: TapeRows, rule: DeltaRule[CpuVector]) -> TapeRows:
        out = self._tape.rows(qkv.count, rule.value_heads * rule.value_dim)
        scratch = self._tape.rows(self._threads, (rule.key_dim + 1) * rule.value_dim)
        record = DeltaRuleArgs(
            segments=self._tape.table(StateSegments(rule.state.group)),
            qkv=qkv.address,
            qkv_stride=qkv.stride,
            ba=ba.address,
            ba_stride=ba.stride,
            out=out.address,
            out_stride=out.stride,
            key_heads=rule.key_heads,
            value_heads=rule.value_heads,
            key_dim=rule.key_dim,
            value_dim=rule.value_dim,
            tiled=rule.tiled,
            epsilon=rule.NORM_EPSILON,
            decay_rates=rule.decay_rates.address,
            time_bias=rule.time_bias.address,
            state=4 * rule.state.offset,
            journal=4 * rule.journal.offset,
            journal_length=rule.journal.shape[0],
            journal_stride=4 * rule.journal.shape[1],
            scratch=scratch.address,
            scratch_stride=scratch.stride,
        )
        self._tape.add(self._kernels.delta_rule, self._segments * rule.value_heads, record)
        self._store(qkv, rule.journal)
        self._store(ba, rule.journal, column=qkv.width)
        return out

    def _store(self, x: TapeRows, ring: StateArray, *, reach: int = 0, column: int = 0) -> None:
        """In an instruction of its own, since the one before may read what it overwrites."""
        record = StoreRingArgs(
            segments=self._tape.table(StateSegments(ring.group)),
            width=x.width,
            x=x.address,
            x_stride=x.stride,
            ring=4 * (ring.offset + column),
            ring_stride=4 * ring.shape[1],
            length=ring.shape[0],
            reach=reach,
        )
        self._tape.add(self._kernels.store_ring, self._segments, record)
