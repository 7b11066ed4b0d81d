"""The model types that the libraries know, for a process that would rather not import them.

Run as a process, `model_types OUTPUT` writes them as JSON.
"""

import json
import pkgutil
import sys
from dataclasses import asdict, dataclass
from functools import cache
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

from backends.system.disk_cache import cached, run_module


@dataclass(frozen=True)
class ModelTypes:
    transformers: list[str]
    decoders: list[str]  # of transformers' types
    encoder_decoders: list[str]  # likewise
    encoders: list[str]  # likewise; BERT and its kind count as decoders too
    mlx_lm: list[str]  # empty where it does not run


@cache
def known_model_types() -> ModelTypes:
    def ask() -> bytes:
        return run_module(__name__, failure="transformers does not load")

    libraries = ["transformers", "mlx_lm"] if find_spec("mlx_lm") else ["transformers"]
    inputs = [Path(__file__).read_bytes(), *(version(name).encode() for name in libraries)]
    return ModelTypes(**json.loads(cached("model_types", inputs, ask)))


def _ask_libraries() -> ModelTypes:
    from transformers.models.auto.configuration_auto import CONFIG_MAPPING
    from transformers.models.auto.modeling_auto import (
        MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,
        MODEL_FOR_MASKED_LM_MAPPING_NAMES,
        MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES,
    )

    return ModelTypes(
        transformers=list(CONFIG_MAPPING),
        decoders=list(MODEL_FOR_CAUSAL_LM_MAPPING_NAMES),
        encoder_decoders=list(MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES),
        encoders=list(MODEL_FOR_MASKED_LM_MAPPING_NAMES),
        mlx_lm=_ask_mlx_lm(),
    )


def _ask_mlx_lm() -> list[str]:
    """It has a module for each type, and a table of other names."""
    try:
        from mlx_lm import models, utils
    except ImportError:
        return []
    modules = pkgutil.iter_modules(models.__path__)
    return [*(module.name for module in modules), *utils.MODEL_REMAPPING]


if __name__ == "__main__":
    sys.modules["torch"] = None  # type: ignore[assignment]  # seconds to import, and not needed
    Path(sys.argv[1]).write_text(json.dumps(asdict(_ask_libraries())))
