"""Which mmproj file belongs to a GGUF model. It sees only their names."""

import re
from collections.abc import Collection
from pathlib import PurePosixPath

from backends.checkpoint.hub.weight_names import PART, gguf_models

_PRECISION = re.compile(
    r"(?<![a-z\d])(ud-|i1-)?"
    r"(?P<tag>[it]?q\d(_[a-z\d]{1,3})*|b?fp?16|fp?32|[a-z]{2}fp4(_moe)?)(?![a-z\d])"
)
_FILLERS = frozenset({"mmproj", "model", "ggml", "gguf", "imat", "imatrix", "mtp"})
_FLOATS = ("f16", "bf16", "f32")


def mmproj_files_of(weights: str, names: Collection[str], *, is_repository: bool) -> list[str]:
    """The best first. A repository's files were made together, but a folder may hold anything."""
    folder = PurePosixPath(weights).parent
    projectors = [name for name in names if _is_mmproj(name)]
    beside = [name for name in projectors if PurePosixPath(name).parent == folder]
    projectors = beside or [name for name in projectors if "/" not in name]

    model = _model_name(weights)
    is_only_model = {_model_name(name) for name in gguf_models(names)} <= {model}
    fits = [name for name in projectors if model and _model_name(name) == model]
    if not fits and (is_repository or is_only_model):
        fits = [name for name in projectors if not _model_name(name)]
    if not fits and is_repository and is_only_model and len(set(map(_model_name, projectors))) == 1:
        fits = projectors
    return sorted(fits, key=lambda name: (_rank(precision_of(name), precision_of(weights)), name))


def _is_mmproj(name: str) -> bool:
    return name.endswith(".gguf") and "mmproj" in PurePosixPath(name).name.lower()


def _model_name(name: str) -> str:
    """What is left without the precision. It is empty for a name such as mmproj-F16.gguf."""
    file = PART.sub("", PurePosixPath(name).name).lower()
    words = re.findall(r"[^\W_]+", _PRECISION.sub("", file))
    return "".join(word for word in words if word not in _FILLERS)


def precision_of(name: str) -> str:
    """Such as q4_k_m, or empty if the name does not say."""
    tags = [match["tag"] for match in _PRECISION.finditer(PurePosixPath(name).name.lower())]
    return tags[-1].replace("fp", "f") if tags else ""


def _rank(precision: str, of_weights: str) -> int:
    """Quantised weights get an 8-bit tower, and others a 16-bit one."""
    order = ["q8_0", *_FLOATS]
    if of_weights in (*_FLOATS, ""):
        order = [of_weights, *_FLOATS, "q8_0"]
    return order.index(precision) if precision in order else len(order)
