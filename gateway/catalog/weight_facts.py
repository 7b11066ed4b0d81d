"""What a checkpoint says of its weights, kept for listings after the checkpoint is closed."""

from dataclasses import dataclass

from backends.checkpoint.checkpoint import Checkpoint
from backends.checkpoint.config import Config
from backends.checkpoint.hub.weight_names import is_gguf
from backends.models.registry import family_config, find_family


@dataclass(frozen=True)
class WeightFacts:
    """A fact that is not known is empty, or 0."""

    architecture: str = ""
    file_format: str = ""
    precision: str = ""
    parameter_count: int = 0
    layers: int = 0
    width: int = 0
    trained_context: int = 0


def weight_facts(checkpoint: Checkpoint) -> WeightFacts:
    config: Config = checkpoint.config.get("text_config") or checkpoint.config
    if family := find_family(checkpoint.config):
        config = family_config(family, checkpoint.config)
    weights = checkpoint.weight_files[-1]
    return WeightFacts(
        architecture=str(checkpoint.config.get("model_type", "")),
        file_format="gguf" if is_gguf(weights) else weights.suffix.removeprefix("."),
        precision=checkpoint.tensors.precision(),
        parameter_count=checkpoint.tensors.parameter_count(),
        layers=_first_count(config, "num_hidden_layers", "n_layer", "num_layers"),
        width=_first_count(config, "hidden_size", "n_embd", "d_model"),
        trained_context=_first_count(config, "max_position_embeddings", "n_positions"),
    )


def _first_count(config: Config, *keys: str) -> int:
    values = (config.get(key) for key in keys)
    return next((value for value in values if isinstance(value, int) and value > 0), 0)
