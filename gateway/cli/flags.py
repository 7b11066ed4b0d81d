"""The settings as flags: what each is for, and how a command's help groups them."""

import re
from collections.abc import Collection, Iterable
from functools import partial
from typing import TYPE_CHECKING

from cyclopts import Group, Parameter
from pydantic import ByteSize

from gateway.settings import Limits, ModelFiles, Settings

if TYPE_CHECKING:
    from cyclopts.help import HelpEntry, HelpPanel
    from rich.console import Console, ConsoleOptions

ALL = frozenset(Settings.model_fields)
# How a command finds the running server.
HOST_AND_PORT = frozenset({"host", "port"})
ADDRESS = HOST_AND_PORT | {"api_key", "api_key_file", "ssl_certfile"}
# A request can carry these, under the same names.
SAMPLING = frozenset({"temperature", "top_p", "repeat_penalty", "repeat_last_n", "max_tokens"})
_LISTENING = frozenset({"allow_no_key", "allow_origin", "allow_host", "ssl_keyfile"})
_PREFIX_FOLDER = frozenset({"prefix_folder", "prefix_folder_size"})
SERVING = _LISTENING | _PREFIX_FOLDER
COMMON = frozenset({"config", "log_format"})
# Only the process that loads the model can honour these.
LOADING = ALL - ADDRESS - SAMPLING - SERVING - COMMON

TRUST = frozenset({"allow_pickle", "trust_remote_code"})
FILES = frozenset(ModelFiles.model_fields) | TRUST

GROUPS: dict[str, Collection[str]] = {
    "Server": ADDRESS | _LISTENING,
    "Sampling": SAMPLING,
    "Model files": FILES | {"chat_template"},
    "Precision and context": {
        *("quantize", "quantize_cache", "dtype", "context_length", "max_picture_tokens"),
    },
    "Hardware": {"backend", "device", "kernels", "threads", "wire_memory", "exact", "drafts"},
    "Memory": {
        *("cache_memory", "prefix_cache", "on_demand", "model_memory", "keep_alive"),
        *_PREFIX_FOLDER,
    },
    "Embeddings": {"query_prompt", "document_prompt", "matryoshka"},
    "Limits": {"max_prompt_length", *Limits.model_fields},
    "Configuration": COMMON | {"trace"},
}


def settings_flags(*, shown: Collection[str], taken: Collection[str] | None = None) -> Parameter:
    """For a command's `settings`. It takes all unless told otherwise, whichever its help shows."""
    parsed = None
    if taken is not None:
        parsed = re.compile(f"^({'|'.join(['settings', *taken])})$")
    group = Group("Settings", help_formatter=partial(_print_groups, shown))
    return Parameter(name="*", negative_iterable=(), group=group, parse=parsed)


def flag_list(names: Iterable[str]) -> str:
    return ", ".join(sorted(map(_flag, names)))


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _print_groups(
    shown: Collection[str], console: "Console", options: "ConsoleOptions", panel: "HelpPanel"
) -> None:
    from cyclopts.help import DefaultFormatter

    for title, names in GROUPS.items():
        flags = {_flag(name) for name in names if name in shown}
        if entries := [entry for entry in panel.entries if entry.names[0] in flags]:
            entries = list(map(_with_readable_default, entries))
            DefaultFormatter()(console, options, panel.copy(title=title, entries=entries))


def _with_readable_default(entry: "HelpEntry") -> "HelpEntry":
    name = entry.names[0].removeprefix("--").replace("-", "_")
    default = Settings.model_fields[name].default
    if isinstance(default, ByteSize):
        return entry.copy(default=default.human_readable().replace(".0", ""))
    if default == []:
        return entry.copy(default=None)
    return entry
