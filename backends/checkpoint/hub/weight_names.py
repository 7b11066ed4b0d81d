"""Which of a repository's files hold the model's weights. It sees only their names."""

import re
from collections.abc import Collection, Iterable
from pathlib import PurePath, PurePosixPath

WEIGHTS = "model.safetensors"
PICKLE = "pytorch_model.bin"
PICKLE_SUFFIXES = (".bin", ".pt", ".pth")
WEIGHT_SUFFIXES = (".safetensors", ".gguf", *PICKLE_SUFFIXES)
DEFAULT_TAGS = ("Q4_K_M", "Q8_0")  # as llama.cpp chooses
PART = re.compile(r"-\d{5}-of-(\d{5})(?=\.gguf$)")
OLLAMA_BLOB = re.compile("sha256-([0-9a-f]{64})", re.IGNORECASE)
_SHARD = re.compile(r"model-(\d+)-of-(\d+)\.safetensors")
# Projectors, drafts and calibration data carry the model's tags. A whole model may have "MTP" or
# "imatrix" inside its name, so those count only where side files have them.
_SIDE_FILE = re.compile(r"(?i)mmproj|(^|[-_.])(eagle3|dflash|dspark)[-_.]|^(mtp|imatrix)[-_.]")
_ENDS_IN_MTP = re.compile(r"[-_.]mtp(?=\.gguf$)", re.IGNORECASE)
# A side file if it lies beside a model, and else a whole model that has kept those layers.
_MAY_BE_A_DRAFT = re.compile(rf"(?i:{_ENDS_IN_MTP.pattern}|(^|/)mtp/)|[-_.]mtp-")
_CALIBRATION = re.compile(r"[-_.]imatrix\.gguf$", re.IGNORECASE)
_QUANTISATION = re.compile(r"(?<![a-z\d])([it]?q\d|b?f16|f32|[a-z]{2}fp4)", re.IGNORECASE)
_TAG = re.compile(r"(UD-)?[^-./]*$", re.IGNORECASE)


def whole_safetensors(names: Collection[str], indexed: Collection[str]) -> list[str]:
    """A complete set of shards among the names, or none.

    Conversions often keep the index of their source, which names shards that they do not have.
    """
    if indexed and all(name in names for name in indexed):
        return sorted(indexed)
    if WEIGHTS in names and WEIGHTS not in indexed:
        return [WEIGHTS]
    if not indexed:
        return []
    shards = [shard for shard in map(_SHARD.fullmatch, names) if shard]
    for total in sorted({shard[2] for shard in shards}):
        group = sorted(shard[0] for shard in shards if shard[2] == total)
        if len(group) == int(total) and not set(group) <= set(indexed):
            return group
    return []


def has_standard_name(weights: PurePath) -> bool:
    """Libraries find the weights by these names."""
    return weights.match("model*.safetensors") or weights.match("pytorch_model*.bin")


def is_gguf(weights: PurePath) -> bool:
    """Ollama names a file by its digest, with no suffix."""
    return weights.suffix == ".gguf" or bool(OLLAMA_BLOB.fullmatch(weights.name))


def gguf_models(names: Iterable[str]) -> list[str]:
    """One name for each model: no side file, and of a split file only the first part."""
    files = [name for name in names if name.endswith(".gguf") and not _is_side_file(name)]
    files = [name for name in files if not _MAY_BE_A_DRAFT.search(PART.sub("", name))] or files
    return sorted({all_parts(name)[0] for name in files})


def all_parts(name: str) -> list[str]:
    """Any part of a split GGUF file stands for all of them."""
    part = PART.search(name)
    if not part:
        return [name]
    total = part[1]
    return [PART.sub(f"-{number:05}-of-{total}", name) for number in range(1, int(total) + 1)]


def without_split_copies(models: Collection[str]) -> list[str]:
    """Some repositories offer one file both whole and in parts."""
    return [name for name in models if not (PART.search(name) and PART.sub("", name) in models)]


def tag_of(name: str) -> str:
    """Such as Q4_K_M or UD-Q4_K_XL."""
    tag = _TAG.search(_stem(name))
    assert tag
    return tag[0]


def with_exact_tag(models: Iterable[str], tag: str) -> list[str]:
    return [name for name in models if tag_of(name).casefold() == tag.casefold()]


def with_tag(models: Collection[str], tag: str) -> list[str]:
    """The best fits. Q4_K_M is not UD-Q4_K_M if both are there, and F16 is never BF16."""
    escaped = re.escape(tag)
    at_the_end = re.compile(rf"(^|[-./]){escaped}$", re.IGNORECASE)
    anywhere = re.compile(rf"(^|[-./]){escaped}[-./]", re.IGNORECASE)  # or as a folder's name
    after_underscore = re.compile(rf"_{escaped}([-./]|$)", re.IGNORECASE)
    return (
        with_exact_tag(models, tag)
        or [name for name in models if at_the_end.search(_stem(name))]
        or [name for name in models if anywhere.search(_stem(name))]
        or [name for name in models if _QUANTISATION.match(tag) and after_underscore.search(name)]
    )


def _stem(name: str) -> str:
    return _ENDS_IN_MTP.sub("", PART.sub("", name)).removesuffix(".gguf")


def _is_side_file(name: str) -> bool:
    file = PurePosixPath(name).name
    is_calibration = _CALIBRATION.search(file) and not _QUANTISATION.search(file)
    return bool(is_calibration or _SIDE_FILE.search(file))
