"""A model's tokenizer, as transformers builds it.

transformers amends `tokenizer.json` by family, and its ids are the ones that we promise. It is
slow to import, so it runs once, in a process of its own, and the result is cached.
"""

import json
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from tokenizers import Tokenizer, models

from backends.checkpoint.hub.files import TOKENIZER_SETTINGS, VOCABULARY_FILES
from backends.protocol import LoadError
from backends.system.disk_cache import cached, run_module


@dataclass(frozen=True)
class TokenizerSpec:
    tokenizer: Tokenizer
    named_tokens: Mapping[str, str]  # bos_token, eos_token and the like, as templates use them
    chat_template: str | None


def load_tokenizer(
    folder: Path, model_type: str, tokenizer_path: Path | None = None
) -> TokenizerSpec:
    """`tokenizer_path` is a tokenizer.json or a SentencePiece model that replaces the folder's."""
    contents = _read(folder, VOCABULARY_FILES)
    if tokenizer_path:
        contents = {_standard_name(tokenizer_path, model_type): tokenizer_path.read_bytes()}
    if not contents:
        raise LoadError(f"there is no tokenizer in {folder}; give --tokenizer-file")
    contents |= _read(folder, TOKENIZER_SETTINGS)

    def export() -> bytes:
        with tempfile.TemporaryDirectory() as staged:
            for name, content in contents.items():
                Path(staged, name).write_bytes(content)
            module = "backends.checkpoint.tokenizers.export"
            return run_module(module, staged, model_type, failure="its tokenizer does not load")

    inputs = f"{version('transformers')} {model_type} {list(contents)}".encode()
    exporter = Path(__file__).with_name("export.py").read_bytes()
    exported = json.loads(cached("tokenizers", [inputs, exporter, *contents.values()], export))
    tokenizer = with_true_unknowns(Tokenizer.from_str(exported["tokenizer"]))
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return TokenizerSpec(tokenizer, exported["named_tokens"], exported["chat_template"])


def with_true_unknowns(tokenizer: Tokenizer) -> Tokenizer:
    """transformers gives every T5 vocabulary the unknown id 2, and no bytes to fall back on.

    In MADLAD's, 2 is the end token, so a rare character would end the source.
    """
    if not isinstance(tokenizer.model, models.Unigram):
        return tokenizer
    unknown = tokenizer.token_to_id("<unk>")
    has_bytes = tokenizer.token_to_id("<0xFF>") is not None
    if unknown in (2, None) and not has_bytes:
        return tokenizer
    spec = json.loads(tokenizer.to_str())
    spec["model"] |= {"unk_id": unknown, "byte_fallback": has_bytes}
    if has_bytes:
        spec["decoder"] = {
            "type": "Sequence",
            "decoders": [spec["decoder"], {"type": "ByteFallback"}],
        }
    return Tokenizer.from_str(json.dumps(spec))


def _standard_name(tokenizer_path: Path, model_type: str) -> str:
    """The name under which transformers looks for such a file."""
    if tokenizer_path.suffix == ".json":
        return "tokenizer.json"
    return "spiece.model" if "t5" in model_type else "tokenizer.model"


def _read(folder: Path, names: tuple[str, ...]) -> dict[str, bytes]:
    return {name: (folder / name).read_bytes() for name in names if (folder / name).exists()}
