"""A checkpoint's tensors under the names that the families read, without the spare ones."""

import re
from collections.abc import Mapping

import numpy as np

from backends.checkpoint.config import Config
from backends.checkpoint.rows import each_transposed
from backends.checkpoint.tensors import FLOAT_TYPES, Tensor, Tensors
from backends.models.family import Family

_TOWERS = (
    "vision_tower|vision_embedder|visual|multi_modal_projector|embed_vision|audio_tower|embed_audio"
    "|vision_model|connector"
)
_SPARE = re.compile(
    rf"(model\.)?({_TOWERS})\..*"
    r"|mtp\..*"  # a head that guesses further tokens, which is loaded by itself
    r"|v_head\..*"  # a critic, left over from training
    r"|.*\.rotary_emb\.(inv_freq|cos_cached|sin_cached)"
)
_RENAMES = {
    # A wrapper's text model has been saved under each of these.
    r"^(model\.text_model|language_model)\.(?=(embed_tokens|layers|norm)\.)": "model.",
    r"^language_model\.": "",
    r"^model\.(language_model\.)+": "model.",
    r"^model\.mtp\.": "mtp.",
    # mlx-lm's names for experts, and transformers' for those that it keeps in one tensor.
    r"\.(switch_mlp|experts\.switch_glu)\.": ".experts.",
    r"(\.experts\.\w+_proj)$": r"\1.weight",
    r"(\.experts\.\w+_proj)_bias$": r"\1.bias",
}
_EMBEDDING = "model.embed_tokens.weight"
_HEAD = "lm_head.weight"


def standard_tensors(family: Family, config: Config, tensors: Tensors) -> Tensors:
    kept = {name: t for stored, t in tensors.items() if (name := standard_name(family, stored))}
    if config.get("tie_word_embeddings") and _are_equal(kept.get(_HEAD), kept.get(_EMBEDDING)):
        del kept[_HEAD]
    return Tensors(kept | _transposed_experts(kept))


def mtp_tensors(family: Family, tensors: Tensors) -> Tensors:
    """Those of the checkpoint's MTP head, if the family can run one."""
    if not family.build_mtp:
        return Tensors({})
    renamed = {_renamed(family, name): tensor for name, tensor in tensors.items()}
    return Tensors({name: tensor for name, tensor in renamed.items() if name.startswith("mtp.")})


def standard_name(family: Family | None, name: str) -> str | None:
    """None for a spare tensor. The fallback's tensors keep their names."""
    if family is None:
        return name
    name = _renamed(family, name)
    return None if _SPARE.fullmatch(name) else name


def _renamed(family: Family, name: str) -> str:
    for pattern, replacement in {**_RENAMES, **family.renames}.items():
        name = re.sub(pattern, replacement, name)
    return name


def _are_equal(a: Tensor | None, b: Tensor | None) -> bool:
    """Some files hold a tied head twice. Others call it tied, and hold one of its own."""
    if not (a and b) or (a.shape, a.format) != (b.shape, b.format) or a.format not in FLOAT_TYPES:
        return False
    pairs = zip(a.chunks(), b.chunks(), strict=True)
    return all(np.array_equal(np.asarray(x), np.asarray(y)) for x, y in pairs)


def _transposed_experts(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """gpt-oss and Qwen3-VL store each expert as [inputs, outputs]. The two shapes give it away."""
    transposed = {}
    for name, gate_up in tensors.items():
        down_name = name.replace(".experts.gate_up_proj.weight", ".experts.down_proj.weight")
        if down_name == name or down_name not in tensors:
            continue
        down = tensors[down_name]
        if len(down.shape) == 3 and gate_up.shape[1:] == (down.shape[2], 2 * down.shape[1]):
            transposed[name] = each_transposed(gate_up)
            transposed[down_name] = each_transposed(down)
    return transposed
