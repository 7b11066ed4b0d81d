"""mlx-community's quantised checkpoints, where a matrix is three tensors."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from backends.checkpoint.tensors import Chunk, Tensor, Tensors
from backends.protocol import LoadError


@dataclass(frozen=True)
class AffineTensor(Tensor):
    parts: tuple[Tensor, ...]  # codes, slopes, intercepts: MLX takes them as they are
    bits: int
    group: int

    @property
    def quantised(self) -> bool:
        return True


def gather_affine(tensors: Tensors, settings: Mapping[str, Any]) -> Tensors:
    """`settings` is the config's `quantization`, in which a module may have its own entry."""
    gathered = dict(tensors)
    for module in [name.removesuffix(".biases") for name in tensors if name.endswith(".biases")]:
        parts = tuple(gathered.pop(f"{module}.{part}") for part in ("weight", "scales", "biases"))
        own = settings[module] if isinstance(settings.get(module), dict) else settings
        bits, group = own["bits"], own["group_size"]
        shape = (*parts[0].shape[:-1], parts[1].shape[-1] * group)
        name = f"mlx{bits}" if group == 64 else f"mlx{bits}g{group}"
        gathered[f"{module}.weight"] = AffineTensor(shape, name, _only_mlx, parts, bits, group)
    return Tensors(gathered)


def _only_mlx() -> Iterator[Chunk]:
    raise LoadError("its weights are quantised for MLX; use --backend mlx, or a GGUF file")
