"""A config as mlx-lm reads it.

transformers 5 renamed some settings. mlx-lm takes its own default for a name that it misses,
and so would compute something else in silence.
"""

from collections.abc import Mapping
from math import inf
from typing import Any

from backends.checkpoint.config import Config

# transformers' defaults, where mlx-lm has others.
_DEFAULTS: Mapping[str, Config] = {"granitemoehybrid": {"time_step_limit": (0.0, inf)}}
_LAYER_TYPES = {"granitemoehybrid": {"linear_attention": "mamba", "full_attention": "attention"}}


def mlx_lm_config(config: Config) -> dict[str, Any]:
    """Raises ValueError for a setting that mlx-lm would not honour."""
    model_type = config.get("model_type", "")
    if config.get("rope_interleave") is False:
        raise ValueError("it always interleaves the rotary pairs of latent attention")
    adapted = {**_DEFAULTS.get(model_type, {}), **config}
    for key, value in _older_rope_keys(config.get("rope_parameters") or {}).items():
        if adapted.get(key) is None:
            adapted[key] = value
    if (names := _LAYER_TYPES.get(model_type)) and config.get("layer_types"):
        adapted["layer_types"] = [names.get(kind, kind) for kind in config["layer_types"]]
    if config.get("text_config"):
        adapted["text_config"] = mlx_lm_config(config["text_config"])
    return adapted


def _older_rope_keys(rope: Config) -> dict[str, Any]:
    if "full_attention" in rope:  # each kind of layer has its own
        keys = _older_rope_keys(rope["full_attention"] or {})
        if local_base := (rope.get("sliding_attention") or {}).get("rope_theta"):
            keys["rope_local_base_freq"] = local_base
        return keys
    keys = {key: rope[key] for key in ("rope_theta", "partial_rotary_factor") if key in rope}
    kind = rope.get("rope_type") or rope.get("type") or "default"
    if kind != "default":
        keys["rope_scaling"] = {**rope, "type": kind, "rope_type": kind}
    return keys
