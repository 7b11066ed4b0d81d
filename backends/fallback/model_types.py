"""The model types that transformers knows, for a process that would rather not import it.

Run as a process, `model_types OUTPUT` writes them as JSON.
"""

import json
import sys
from importlib.metadata import version
from pathlib import Path

from backends.system.disk_cache import cached, run_module


def transformers_model_types() -> dict[str, list[str]]:
    """Those of `any` kind, of a `decoder`, and of an `encoder_decoder`."""

    def ask() -> bytes:
        return run_module(__name__, failure="transformers does not load")

    inputs = [version("transformers").encode(), Path(__file__).read_bytes()]
    return dict(json.loads(cached("model_types", inputs, ask)))


def _model_types() -> dict[str, list[str]]:
    from transformers.models.auto import configuration_auto, modeling_auto

    return {
        "any": list(configuration_auto.CONFIG_MAPPING),
        "decoder": list(modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES),
        "encoder_decoder": list(modeling_auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES),
    }


if __name__ == "__main__":
    sys.modules["torch"] = None  # type: ignore[assignment]  # seconds to import, and not needed
    Path(sys.argv[1]).write_text(json.dumps(_model_types()))
