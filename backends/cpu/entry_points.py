"""The addresses of the kernels that do not depend on a matrix's format."""

from dataclasses import dataclass, fields

from backends.cpu.object_code import ObjectCode


@dataclass(frozen=True)
class Kernels:
    rms_norm: int
    layer_norm: int
    activate: int
    gate: int
    add: int
    softcap: int
    clamp: int
    quantise: int
    write: int
    attend: int
    merge_splits: int
    encoder_attention: int
    blocked_linear: int
    route: int
    sort_pairs: int
    gather: int
    quantise_pairs: int
    expert_linear: int
    combine: int
    convolve: int
    store_ring: int
    delta_rule: int
    top_logits: int

    @classmethod
    def of(cls, code: ObjectCode, cache_type: str) -> "Kernels":
        typed = {"write": f"write_{cache_type}", "attend": f"attend_{cache_type}"}
        return cls(*(code.address(typed.get(field.name, field.name)) for field in fields(cls)))
