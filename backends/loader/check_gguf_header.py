"""Refuses a GGUF file that cannot be run, from its header alone."""

from backends.checkpoint.gguf.file import readable_type
from backends.checkpoint.gguf.header import Header
from backends.checkpoint.gguf.ollama_dialect import in_llama_cpp_dialect
from backends.checkpoint.gguf.tokenizer import check_tokenizer
from backends.checkpoint.kind import gguf_embedder_kind
from backends.embedding.gguf import check_embedder_gguf
from backends.models.registry import check_gguf


def check_gguf_header(header: Header, *, needs_tokenizer: bool) -> None:
    header = in_llama_cpp_dialect(header)
    # candle's files, and the later parts of a split one, have no metadata.
    if "general.architecture" in header.metadata:
        if gguf_embedder_kind(header.metadata, header.entries):
            check_embedder_gguf(header.metadata, header.entries)
        else:
            check_gguf(header.metadata)
        if needs_tokenizer:
            check_tokenizer(header.metadata)
    a_tensor_by_type = {entry.type: name for name, entry in header.entries.items()}
    for number, name in a_tensor_by_type.items():
        readable_type(name, number)
