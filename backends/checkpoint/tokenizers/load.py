"""A model's tokenizer, as its own files define it.

transformers reads the settings and converts the older formats. It is slow to import, so it runs
once, in a process of its own, and the result is cached.
"""

import json
import logging
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from tokenizers import Tokenizer, models

from backends.checkpoint.hub.folder import TOKENIZER_SETTINGS, VOCABULARY_FILES, read_json
from backends.protocol import LoadError
from backends.system.disk_cache import cached, run_module

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TokenizerSpec:
    tokenizer: Tokenizer
    named_tokens: Mapping[str, str]  # bos_token, eos_token and the like, as templates use them
    chat_template: str | None


def load_tokenizer(
    folder: Path, model_type: str, tokenizer_path: Path | None = None
) -> TokenizerSpec:
    """`tokenizer_path` replaces the folder's: tokenizer.json, tekken.json or SentencePiece."""
    contents = _read(folder, VOCABULARY_FILES)
    if tokenizer_path:
        contents = {_standard_name(tokenizer_path, model_type): tokenizer_path.read_bytes()}
    if not contents:
        raise LoadError(f"there is no tokenizer in {folder}; give --tokenizer-file")
    if tokenizer_path and not _read(folder, TOKENIZER_SETTINGS):
        folder = tokenizer_path.parent
    contents |= _read(folder, TOKENIZER_SETTINGS)

    def export() -> bytes:
        with tempfile.TemporaryDirectory() as staged:
            for name, content in contents.items():
                Path(staged, name).write_bytes(content)
            module = "backends.checkpoint.tokenizers.export"
            return run_module(module, staged, model_type, failure="its tokenizer does not load")

    inputs = f"{version('transformers')} {model_type} {list(contents)}".encode()
    exporter = [path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))]
    exported = json.loads(cached("tokenizers", [inputs, *exporter, *contents.values()], export))
    tokenizer = with_true_unknowns(Tokenizer.from_str(exported["tokenizer"]))
    tokenizer.no_truncation()
    tokenizer.no_padding()
    template = exported["chat_template"] or template_file_in(folder)
    if not template and "tekken.json" in contents and not tokenizer_path:
        log.warning("%s has no chat template; for Mistral's own form, give --chat-template", folder)
    return TokenizerSpec(tokenizer, exported["named_tokens"], template)


def template_file_in(folder: Path) -> str | None:
    """A multimodal checkpoint may have its template only in chat_template.json."""
    if (path := folder / "chat_template.jinja").exists():
        return path.read_text(encoding="utf-8")
    if not (path := folder / "chat_template.json").exists():
        return None
    template = read_json(path).get("chat_template")
    if not isinstance(template, str):
        raise LoadError(f"{path} must hold a string under the key chat_template")
    return template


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
        steps = list(filter(None, [spec["decoder"], {"type": "ByteFallback"}]))
        spec["decoder"] = {"type": "Sequence", "decoders": steps}
    return Tokenizer.from_str(json.dumps(spec))


def _standard_name(tokenizer_path: Path, model_type: str) -> str:
    """The name under which transformers looks for such a file."""
    if tokenizer_path.suffix == ".json":
        is_tekken = {"config", "vocab"} <= read_json(tokenizer_path).keys()
        return "tekken.json" if is_tekken else "tokenizer.json"
    return "spiece.model" if "t5" in model_type else "tokenizer.model"


def _read(folder: Path, names: tuple[str, ...]) -> dict[str, bytes]:
    return {name: (folder / name).read_bytes() for name in names if (folder / name).exists()}
