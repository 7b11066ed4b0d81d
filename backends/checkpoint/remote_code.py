"""The Python files that a config's auto_map names, for --trust-remote-code."""

from contextlib import suppress

from backends.checkpoint.config import Config
from backends.checkpoint.hub.files import ModelFiles
from backends.protocol import LoadError

_CLASSES_USED = ("AutoConfig", "AutoModel", "AutoModelForCausalLM", "AutoModelForSeq2SeqLM")


def fetch_code(files: ModelFiles, config: Config) -> None:
    """As far as it can: transformers may know the model itself, and then needs none of it."""
    for repository in {repository for repository, _ in _modules(config)}:
        with suppress(LoadError):
            holder = ModelFiles(repository) if repository else files
            # The modules that are named import their neighbours.
            holder.fetch_any(sorted(name for name in holder.names() if name.endswith(".py")))


def check_code(files: ModelFiles, config: Config) -> None:
    for repository, name in _modules(config):
        holder = ModelFiles(repository, download=False) if repository else files
        if not (holder.folder / name).exists():
            raise LoadError(f"its code, {name}, is not in {holder.folder}")


def _modules(config: Config) -> list[tuple[str, str]]:
    """A class is named as `module.Class`, or as `owner/repository--module.Class`."""
    auto_map = config.get("auto_map") or {}
    modules = []
    for reference in filter(None, map(auto_map.get, _CLASSES_USED)):
        repository, _, class_path = reference.rpartition("--")
        modules.append((repository, class_path.rpartition(".")[0] + ".py"))
    return modules
