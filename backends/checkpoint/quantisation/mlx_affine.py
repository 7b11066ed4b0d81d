"""mlx-community's quantised checkpoints, where a matrix is three tensors."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from backends.checkpoint.tensors import Chunk, Tensor, Tensors
from backends.protocol import LoadError


@dataclass(frozen=True)
class AffineTensor(Tensor):
    parts: tuple[Tensor, ...]  # codes, scales, biases: MLX takes them as they are
    bits: int
    group: int

    @property
    def quantised(self) -> bool:
        return True


def gather_affine(tensors: Tensors, settings: Mapping[str, Any]) -> Tensors:
    """`settings` is the config's `quantization`, in which a module may have its own entry."""
    gathered = dict(tensors)
    modules = [name.removesuffix(".biases") for name in tensors if name.endswith(".biases")]
    for module in modules:
        codes = gathered.pop(f"{module}.weight")
        scales = gathered.pop(f"{module}.scales")
        biases = gathered.pop(f"{module}.biases")
        module_settings = settings[module] if isinstance(settings.get(module), dict) else settings
        bits = module_settings["bits"]
        group = module_settings["group_size"]
        shape = (*codes.shape[:-1], scales.shape[-1] * group)
        parts = (codes, scales, biases)
        name = f"mlx{bits}" if group == 64 else f"mlx{bits}g{group}"
        gathered[f"{module}.weight"] = AffineTensor(shape, name, _only_mlx, parts, bits, group)
    return Tensors(gathered)


def _only_mlx() -> Iterator[Chunk]:
    raise LoadError("its weights are quantised for MLX; use --backend mlx, or a GGUF file")
