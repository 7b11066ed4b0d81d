"""An embedder's GGUF file, as the config, tensors and modules of sentence-transformers."""

import logging
from collections.abc import Callable, Container, Mapping, Sequence

from backends.checkpoint.config import Config
from backends.checkpoint.embedding_modules import EmbeddingModule, dense_module, has_pooling
from backends.checkpoint.kind import GGUF_RANK, RERANK, gguf_embedder_kind
from backends.checkpoint.tensors import Tensors
from backends.embedding import decoder
from backends.embedding.bert_gguf import convert_bert
from backends.embedding.registry import find_encoder
from backends.models import gemma3
from backends.models.gguf_metadata import ArchitectureMetadata
from backends.models.registry import FAMILIES
from backends.protocol import LoadError

log = logging.getLogger(__name__)

Converter = Callable[[Config, Tensors], tuple[Config, Tensors]]

POOLINGS = {0: "mean", 1: "mean", 2: "cls", 3: "lasttoken"}  # 0 is a file that states none
DENSE_MODULES = ("dense_2", "dense_3")


def _convert_gemma(metadata: Config, tensors: Tensors) -> tuple[Config, Tensors]:
    config, tensors = gemma3.convert_gguf(metadata, tensors)
    return {**config, "use_bidirectional_attention": True}, tensors


# For each architecture, its model type.
FORMATS: Mapping[str, tuple[str, Converter]] = {
    "bert": ("bert", convert_bert),
    "gemma-embedding": (decoder.GEMMA, _convert_gemma),
    **{
        family.gguf.architecture: (family.model_type, family.gguf.convert)
        for family in FAMILIES
        if family.gguf and family.model_type in decoder.MODEL_TYPES
    },
}


def check_embedder_gguf(metadata: Config, tensor_names: Container[str]) -> None:
    """Refuses a file that we cannot run, by its header alone."""
    architecture = metadata["general.architecture"]
    if architecture not in FORMATS or metadata.get(f"{architecture}.expert_count"):
        raise LoadError(
            f"GGUF files of this {architecture} embedding model are not supported; use its "
            f"safetensors. Supported, without experts: {', '.join(sorted(FORMATS))}"
        )
    pooling = metadata.get(f"{architecture}.pooling_type", 0)
    if pooling not in (*POOLINGS, GGUF_RANK):
        raise LoadError(f"its pooling type {pooling} is unknown; use its safetensors")
    if gguf_embedder_kind(metadata, tensor_names) != RERANK:
        return
    if architecture != "bert" or "token_types.weight" not in tensor_names:
        raise LoadError("of rerankers, only BERT's and RoBERTa's GGUF files are supported")
    if "cls.weight" not in tensor_names:
        raise LoadError(
            "the GGUF file lacks the pooler that its classifier was trained on, which llama.cpp's "
            "converter leaves out, so its scores would be wrong; use its safetensors"
        )


def convert_embedder_gguf(
    metadata: Config, tensors: Tensors, modules: Sequence[EmbeddingModule]
) -> tuple[Config, Tensors, Sequence[EmbeddingModule]]:
    """`modules` are those that its repository lists, which say more than the file can."""
    check_embedder_gguf(metadata, tensors)
    if "token_embd.weight" not in tensors:
        raise LoadError("the GGUF file holds no token embeddings, so it is not a whole model")
    architecture = metadata["general.architecture"]
    model_type, convert = FORMATS[architecture]
    own = ArchitectureMetadata(metadata)
    of_encoder = {name: t for name, t in tensors.items() if not name.startswith(DENSE_MODULES)}
    converted, encoder_tensors = convert(own, Tensors(of_encoder))
    vocab_size = tensors["token_embd.weight"].shape[0]
    config = {"model_type": model_type, "vocab_size": vocab_size, **converted}

    if gguf_embedder_kind(metadata, tensors) == RERANK:
        config |= {"architectures": ["BertForSequenceClassification"], "num_labels": 1}
    elif not has_pooling(modules):
        modules = _modules(architecture, own.get("pooling_type", 0), tensors)
    if find_encoder(config, modules) is None:  # the fallback cannot read these files
        raise LoadError(
            f"this {architecture} model has settings that its GGUF file cannot be run with; "
            "use its safetensors"
        )
    return config, encoder_tensors, modules


def _modules(architecture: str, pooling: int, tensors: Tensors) -> list[EmbeddingModule]:
    """The file does not say whether vectors are normalised. llama-server's always are."""
    if not pooling:
        log.warning("The GGUF file states no pooling, so a text's vector is its tokens' mean")
    dense = [
        dense_module(tensors[f"{name}.weight"], tensors.get(f"{name}.bias"), "Identity")
        for name in DENSE_MODULES
        if f"{name}.weight" in tensors
    ]
    if architecture == "gemma-embedding" and not dense:
        log.warning(
            "The GGUF file lacks EmbeddingGemma's Dense modules, so its vectors are not those of "
            "sentence-transformers; convert it with --sentence-transformers-dense-modules"
        )
    pool = EmbeddingModule("Pooling", {"pooling_mode": POOLINGS[pooling]})
    return [pool, *dense, EmbeddingModule("Normalize")]
