"""Run as a process: `export_tokenizer OUTPUT FOLDER MODEL_TYPE` writes the tokenizer as JSON."""

import json
import sys
from pathlib import Path


def export(folder: str, model_type: str) -> dict[str, object]:
    sys.modules["torch"] = None  # type: ignore[assignment]  # seconds to import, and not needed
    from transformers import CONFIG_MAPPING, AutoTokenizer, PreTrainedConfig

    config = CONFIG_MAPPING[model_type]() if model_type in CONFIG_MAPPING else PreTrainedConfig()
    loaded = AutoTokenizer.from_pretrained(folder, config=config, trust_remote_code=False)
    template = loaded.chat_template
    return {
        "tokenizer": loaded.backend_tokenizer.to_str(),
        "named_tokens": {
            name: text for name, text in loaded.special_tokens_map.items() if isinstance(text, str)
        },
        "chat_template": template.get("default") if isinstance(template, dict) else template,
    }


if __name__ == "__main__":
    try:
        Path(sys.argv[1]).write_text(json.dumps(export(*sys.argv[2:])))
    except Exception as fault:
        sys.exit(" ".join(f"{type(fault).__name__}: {fault}".split()))
