"""What to type in place of a name in Ollama's or LM Studio's style that no store knows."""

import re
from collections.abc import Sequence

from backends.checkpoint.hub.cache import NotDownloadedError
from backends.checkpoint.hub.mmproj_names import precision_of
from backends.checkpoint.hub.weight_names import WEIGHT_SUFFIXES
from backends.checkpoint.stores.folders import forbidden_folders
from backends.checkpoint.stores.lookup import stored_models
from backends.checkpoint.stores.ollama import LATEST, NAME_PART
from backends.checkpoint.stores.stored_model import PREFIXES, StoredModel
from backends.protocol import LoadError

_ON_HUB = re.compile(
    rf"(https?://)?(hf|huggingface)\.co/(?P<id>{NAME_PART}/[\w.-]{{1,96}})(:(?P<tag>{NAME_PART}))?",
    re.ASCII | re.IGNORECASE,
)
_OLLAMA = re.compile(
    rf"(?P<model>(\w[\w.:-]{{0,79}}/){{0,2}}{NAME_PART})(:(?P<tag>{NAME_PART}))?", re.ASCII
)
_MOST_NAMED = 5

# Well-known models of Ollama's library: a GGUF repository, and its sizes, the default first.
_REPOSITORIES = {
    "llama3.1": ("bartowski/Meta-Llama-3.1-{}-Instruct-GGUF", ["8B", "70B"]),
    "llama3.2": ("bartowski/Llama-3.2-{}-Instruct-GGUF", ["3B", "1B"]),
    "llama3.3": ("bartowski/Llama-3.3-{}-Instruct-GGUF", ["70B"]),
    "qwen2.5": ("bartowski/Qwen2.5-{}-Instruct-GGUF", ["7B", "1.5B", "14B", "72B"]),
    "qwen2.5-coder": ("bartowski/Qwen2.5-Coder-{}-Instruct-GGUF", ["7B", "3B"]),
    "qwen3": ("ggml-org/Qwen3-{}-GGUF", ["8B", "0.6B", "1.7B", "14B"]),
    "qwen3.5": ("lmstudio-community/Qwen3.5-{}-GGUF", ["9B", "0.8B"]),
    "gemma3": ("ggml-org/gemma-3-{}-it-GGUF", ["4b", "1b", "12b", "27b"]),
    "gemma4": ("ggml-org/gemma-4-{}-it-GGUF", ["E4B", "E2B", "31B"]),
    "gpt-oss": ("ggml-org/gpt-oss-{}-GGUF", ["20b", "120b"]),
    "mistral": ("bartowski/Mistral-{}-Instruct-v0.3-GGUF", ["7B"]),
    "phi4": ("bartowski/phi-4-GGUF", ["14B"]),
    "phi4-mini": ("bartowski/microsoft_Phi-4-mini-instruct-GGUF", ["3.8B"]),
    "smollm2": ("HuggingFaceTB/SmolLM2-{}-Instruct", ["1.7B", "360M", "135M"]),
}


def refuse_if_no_hub_id(name: str) -> None:
    """For a name that is no path, and that no store knows. The hub need not be asked about it."""
    if _ON_HUB.fullmatch(name) or name.startswith(tuple(PREFIXES.values())) or _is_key(name):
        raise with_advice(LoadError("it is neither a folder nor a hub id"), name)


def with_advice(fault: LoadError, name: str) -> LoadError:
    """`fault` says why the name is neither a path nor a model of the hub's."""
    advice = advice_for(name, stored_models())
    if advice is None:
        return fault
    for folder in forbidden_folders():
        advice += f". This user may not read {folder}, which may hold it"
    if isinstance(fault, NotDownloadedError) and ":" in name and "/" not in name:
        # Its own advice is to pull the name without its tag, which is no model of the hub's.
        return NotDownloadedError(f"it is not on this machine. {advice}")
    return type(fault)(f"{fault}. {advice}")


def advice_for(name: str, held: Sequence[StoredModel]) -> str | None:
    """None for a name in neither style. It names no folder, so a client may be shown it."""
    if name.startswith(PREFIXES["LM Studio"]) or _is_key(name):
        return "LM Studio holds no such model here; `stateroom list` shows what it holds"
    bare = name.removeprefix(PREFIXES["Ollama"])
    if on_hub := _ON_HUB.fullmatch(bare):
        hub_id = on_hub["id"]
        if on_hub["tag"] and on_hub["tag"].casefold() != LATEST:
            hub_id += f":{on_hub['tag']}"
        return f"Ollama holds no such model here. Leave out the host: `stateroom serve {hub_id}`"

    parts = _OLLAMA.fullmatch(bare)
    if not parts or bare.endswith(WEIGHT_SUFFIXES):
        return None
    model = parts["model"]
    tag = parts["tag"] or ""
    # The hub's tags are precisions, and Ollama's are mostly sizes.
    is_hub_style = model.count("/") == 1 and (not tag or precision_of(tag))
    siblings = _other_tags(model, held)
    if is_hub_style and bare == name and not siblings:
        return None
    if siblings:
        return f"Ollama holds it only as {', '.join(siblings)}: `stateroom serve {siblings[0]}`"

    by_ollama = f"If that is a name of Ollama's, run `ollama pull {bare}` first"
    if repository := hub_repository(bare):
        return f"{by_ollama}, or take it from huggingface.co: `stateroom serve {repository}`"
    return (
        f"{by_ollama}, or find its GGUF repository on huggingface.co and type "
        "`stateroom serve OWNER/REPOSITORY:Q4_K_M`"
    )


def _is_key(name: str) -> bool:
    """One of LM Studio's, with its precision."""
    return bool(re.fullmatch(r"\w[\w./-]*@\w+", name))


def _other_tags(model: str, held: Sequence[StoredModel]) -> list[str]:
    names = [each.name for each in held if each.store == "Ollama"]
    fits = [name for name in names if name.rpartition(":")[0].casefold() == model.casefold()]
    return fits[:_MOST_NAMED]


def hub_repository(name: str) -> str | None:
    """One that has the same model as this name in Ollama's library, if we know of one."""
    model, _, tag = name.casefold().partition(":")
    if model not in _REPOSITORIES:
        return None
    pattern, sizes = _REPOSITORIES[model]
    if tag in ("", LATEST):
        return pattern.format(sizes[0])
    return next((pattern.format(size) for size in sizes if size.casefold() == tag), None)
