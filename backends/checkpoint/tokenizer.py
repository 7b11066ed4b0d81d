"""A model's tokenizer, as transformers builds it.

transformers amends `tokenizer.json` by family, and its ids are the ones that we promise. It is
slow to import, so it runs once, in a process of its own, and the result is cached.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from tokenizers import Tokenizer

from backends.checkpoint.files import TOKENIZER_FILES
from backends.disk_cache import cached, run_module
from backends.protocol import LoadError


@dataclass(frozen=True)
class TokenizerSpec:
    tokenizer: Tokenizer
    named_tokens: Mapping[str, str]  # bos_token, eos_token and the like, as templates use them
    chat_template: str | None


def load_tokenizer(folder: Path, model_type: str) -> TokenizerSpec:
    present = [folder / name for name in TOKENIZER_FILES if (folder / name).exists()]
    if not present:
        raise LoadError("it has no tokenizer files")
    inputs = [
        f"{version('transformers')} {model_type} {[path.name for path in present]}".encode(),
        Path(__file__).with_name("export_tokenizer.py").read_bytes(),
        *(path.read_bytes() for path in present),
    ]

    def export() -> bytes:
        module = "backends.checkpoint.export_tokenizer"
        return run_module(module, str(folder), model_type, failure="its tokenizer does not load")

    exported = json.loads(cached("tokenizers", inputs, export))
    tokenizer = Tokenizer.from_str(exported["tokenizer"])
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return TokenizerSpec(tokenizer, exported["named_tokens"], exported["chat_template"])
