"""mlx-community's checkpoints: a quantised module has `weight`, `scales` and mostly `biases`."""

from collections.abc import Iterator

from backends.checkpoint.quantisation.affine import BITS, GROUPS, AffineBlocks, affine_quant
from backends.checkpoint.quantisation.mxfp4 import BLOCK_BYTES, mxfp4_tensor
from backends.checkpoint.quantisation.parts import (
    FLOATS,
    WORDS,
    Settings,
    byte_rows,
    float_rows,
    modules_with,
    pop_matrix,
    pop_part,
)
from backends.checkpoint.tensors import Tensor
from backends.protocol import LoadError


def unsupported_mlx(settings: Settings) -> str | None:
    of_modules = [each for each in settings.values() if isinstance(each, dict)]
    modes = {each.get("mode", "affine") for each in (settings, *of_modules)}
    others = sorted(modes - {"affine", "mxfp4"})
    return f"MLX's {others[0]} mode" if others else None


def decode_mlx(tensors: dict[str, Tensor], settings: Settings) -> None:
    for module in modules_with(tensors, ".scales"):
        if f"{module}.weight" not in tensors:
            continue  # a parameter of the model's own
        scales = pop_matrix(tensors, f"{module}.scales", (*FLOATS, "U8"))
        if scales.format == "U8":
            words = (*scales.shape[:-1], scales.shape[-1] * BLOCK_BYTES // 4)
            weight = mxfp4_tensor(pop_part(tensors, f"{module}.weight", WORDS, words), scales)
        else:
            codes = pop_matrix(tensors, f"{module}.weight", WORDS)
            biases = pop_part(tensors, f"{module}.biases", FLOATS, scales.shape)
            own = settings[module] if isinstance(settings.get(module), dict) else settings
            weight = _affine_tensor(module, codes, scales, biases, own.get("group_size", 64))
        tensors[f"{module}.weight"] = weight


def _affine_tensor(
    module: str, codes: Tensor, scales: Tensor, biases: Tensor, group: int
) -> Tensor:
    """The shapes give the bits, since a config need not list every module that has its own."""
    *rows, groups = scales.shape
    bits, leftover = divmod(32 * codes.shape[-1], groups * (group or 1))
    if leftover or bits not in BITS or group not in GROUPS or list(codes.shape[:-1]) != rows:
        raise LoadError(
            f"{module} has codes of the shape {codes.shape} and scales of {scales.shape}, "
            f"which do not fit the config's groups of {group}"
        )
    quant = affine_quant("mlx", bits, group)

    def chunks() -> Iterator[AffineBlocks]:
        slopes = float_rows(scales)
        offsets = -float_rows(biases)
        for indices, packed in byte_rows(codes, 4 * codes.shape[-1]):
            yield AffineBlocks(quant, packed, slopes[indices], offset=offsets[indices])

    return Tensor((*rows, groups * group), quant.name, chunks)
