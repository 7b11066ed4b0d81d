"""What the Modelfile of one of Ollama's models says, beside its weights."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

_MOST = 2**63 - 1


class _Parameter(NamedTuple):
    type: type
    least: float
    most: float


_NUMBERS = {
    "temperature": _Parameter(float, 0, 100),
    "top_p": _Parameter(float, 0, 1),
    "top_k": _Parameter(int, -1, _MOST),
    "min_p": _Parameter(float, 0, 1),
    "repeat_penalty": _Parameter(float, 0.01, 100),
    "repeat_last_n": _Parameter(int, -1, _MOST),
    "frequency_penalty": _Parameter(float, -2, 2),
    "presence_penalty": _Parameter(float, -2, 2),
    "num_ctx": _Parameter(int, 2, _MOST),
    "num_predict": _Parameter(int, 1, _MOST),
    "seed": _Parameter(int, 0, _MOST),
}
# Ollama's own, against which the author of a Modelfile has chosen the rest.
_DEFAULTS = {"temperature": 0.8, "top_p": 0.9, "top_k": 40, "repeat_last_n": 64}
# The values at which a parameter does nothing.
_OFF: Mapping[str, Sequence[float]] = {
    "mirostat": [0],
    "typical_p": [1],
    "tfs_z": [1],
    "penalize_newline": [True],
    "repeat_penalty": [0],
    "num_ctx": [0],
    "num_predict": [0, -1, -2],
    "seed": [-1],
}
# These tune Ollama's runtime, Mirostat, or a context shift, so they cannot change a reply here.
_WITHOUT_EFFECT = (
    *("num_batch", "num_gpu", "main_gpu", "num_thread", "num_gqa", "numa", "low_vram", "f16_kv"),
    *("use_mmap", "use_mlock", "logits_all", "vocab_only", "draft_num_predict"),
    *("mirostat_tau", "mirostat_eta", "num_keep"),
)


@dataclass(frozen=True)
class Modelfile:
    """The default says nothing, as for a model that is not Ollama's."""

    template: str = ""  # in Go's language
    renderer: str = ""  # the name of code in Ollama that takes the template's place
    family: str = ""  # as Ollama names the architecture
    parameter_count: float = 0  # rounded; 0 if it is not stated
    system: str = ""
    messages: Sequence[tuple[str, str]] = ()  # the role and the content of each
    license: str = ""
    sampling: Mapping[str, float] = field(default_factory=dict)  # under our names
    stops: Sequence[str] = ()
    seed: int | None = None
    context: int | None = None
    max_tokens: int | None = None
    unused: Sequence[str] = ()  # what it has that we do not apply


def with_parameters(modelfile: Modelfile, parameters: Mapping[str, Any]) -> Modelfile:
    numbers: dict[str, Any] = dict(_DEFAULTS)
    stops = []
    unused = list(modelfile.unused)
    for name, value in parameters.items():
        if name in _WITHOUT_EFFECT or value is None or value in _OFF.get(name, ()):
            continue
        if name == "stop" and _are_texts(value):
            stops = [stop for stop in value if stop]
        elif name in _NUMBERS and _is_in_range(value, _NUMBERS[name]):
            numbers[name] = _NUMBERS[name].type(value)
        else:
            unused.append(f"PARAMETER {name} {value}")

    seed = numbers.pop("seed", None)
    context = numbers.pop("num_ctx", None)
    max_tokens = numbers.pop("num_predict", None)
    if "repeat_penalty" in numbers:
        numbers["repetition_penalty"] = numbers.pop("repeat_penalty")
    return replace(
        modelfile,
        sampling=numbers,
        stops=stops,
        seed=seed,
        context=context,
        max_tokens=max_tokens,
        unused=unused,
    )


def _are_texts(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(item, str) for item in value)


def _is_in_range(value: object, parameter: _Parameter) -> bool:
    return isinstance(value, int | float) and parameter.least <= value <= parameter.most
