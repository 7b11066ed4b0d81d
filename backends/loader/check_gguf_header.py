"""Refuses a GGUF file that cannot be run, from its header alone."""

import numpy as np
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType, dequantize

from backends.checkpoint.gguf.header import Header
from backends.checkpoint.gguf.tokenizer import check_tokenizer
from backends.models.registry import check_gguf
from backends.protocol import LoadError


def check_gguf_header(header: Header, *, needs_tokenizer: bool) -> None:
    # candle's files, and the later parts of a split one, have no metadata.
    if "general.architecture" in header.metadata:
        check_gguf(header.metadata)
        if needs_tokenizer:
            check_tokenizer(header.metadata)
    a_tensor_by_type = {entry.type: name for name, entry in header.entries.items()}
    for number, name in a_tensor_by_type.items():
        if problem := _type_problem(number):
            raise LoadError(f"its tensor {name} has {problem}; take another file, such as Q4_K_M")


def _type_problem(number: int) -> str | None:
    if number not in set(GGMLQuantizationType):
        return f"the unknown type {number}"
    kind = GGMLQuantizationType(number)
    _, block_bytes = GGML_QUANT_SIZES[kind]
    try:
        dequantize(np.zeros((1, block_bytes), np.uint8), kind)
    except NotImplementedError:
        return f"the type {kind.name}, which cannot be read"
    return None
