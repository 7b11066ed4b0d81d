"""A config to which YaRN was added by hand, as Qwen's model cards tell their users to."""

from backends.checkpoint.config import Config


def with_yarn_context(config: Config) -> Config:
    """The context becomes the stretched one, which such an edit leaves unstated."""
    if config.get("text_config"):
        # The cards were written for plain configs, so the edit may be outside the text model's.
        added = {"rope_scaling": config["rope_scaling"]} if _is_yarn(config) else {}
        return {**config, "text_config": with_yarn_context({**config["text_config"], **added})}

    key = "rope_scaling" if config.get("rope_scaling") else "rope_parameters"
    stated = config.get("max_position_embeddings")
    by_layer_type = "full_attention" in (config.get("rope_parameters") or {})
    if not stated or by_layer_type or not _is_yarn(config, key):
        return config
    # transformers 5 keeps the base frequency in rope_parameters, which rope_scaling would hide.
    rope = {**(config.get("rope_parameters") or {}), **config[key], "rope_type": "yarn"}
    original = (
        config.get("original_max_position_embeddings")
        or rope.get("original_max_position_embeddings")
        or stated
    )
    rope["original_max_position_embeddings"] = original
    stretched = int(original * (rope.get("factor") or 1))
    rest = {name: value for name, value in config.items() if name != "rope_parameters"}
    return {**rest, key: rope, "max_position_embeddings": max(stated, stretched)}


def _is_yarn(config: Config, key: str = "rope_scaling") -> bool:
    rope = config.get(key) or {}
    is_longrope = "long_factor" in rope  # early Phi-3 configs call it "yarn"
    return "yarn" in (rope.get("rope_type"), rope.get("type")) and not is_longrope
