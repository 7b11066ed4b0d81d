"""Refuses a GGUF file that cannot be run, from its header alone."""

from backends.checkpoint.config import Config
from backends.checkpoint.gguf.file import readable_type
from backends.checkpoint.gguf.header import Header
from backends.checkpoint.gguf.tokenizer import check_tokenizer
from backends.checkpoint.kind import gguf_embeds
from backends.models.registry import check_gguf
from backends.protocol import LoadError

EMBEDDER_REFUSAL = "GGUF files of embedding models are not supported; use its safetensors"


def check_gguf_header(header: Header, *, needs_tokenizer: bool) -> None:
    # candle's files, and the later parts of a split one, have no metadata.
    if "general.architecture" in header.metadata:
        refuse_embedder(header.metadata)
        check_gguf(header.metadata)
        if needs_tokenizer:
            check_tokenizer(header.metadata)
    a_tensor_by_type = {entry.type: name for name, entry in header.entries.items()}
    for number, name in a_tensor_by_type.items():
        readable_type(name, number)


def refuse_embedder(metadata: Config) -> None:
    """It would load as a chat model, and write nonsense."""
    if gguf_embeds(metadata):
        raise LoadError(EMBEDDER_REFUSAL)
