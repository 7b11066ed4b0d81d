"""Merges the sources of settings: flags over STATEROOM_* variables over the TOML file."""

import tomllib
from collections.abc import Collection, Mapping, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any, TypeVar, get_origin

from pydantic import BaseModel, ValidationError

from backends.protocol import LoadError
from gateway.settings import ModelEntry, Settings
from gateway.text import read_text

PREFIX = "STATEROOM_"
FILE_VERSION = 1
PATH_KEYS = ("chat_template", "api_key_file", "ssl_certfile", "ssl_keyfile", "trace")
MAYBE_PATH_KEYS = ("model", "draft_model", "weight_file", "config_file", "tokenizer_file")

Checked = TypeVar("Checked", bound=BaseModel)


def configure(
    names: Sequence[str], flags: Settings | None, environment: Mapping[str, str]
) -> tuple[list[ModelEntry], Settings]:
    given = flags.model_dump(exclude_unset=True) if flags else {}
    variables = _variables(environment)
    names = names or variables.pop("models", [])
    variables.pop("models", None)
    _checked(Settings, variables, PREFIX + "{}", str.upper)

    path = given.get("config") or variables.get("config")
    keys, entries = _file(Path(path)) if path else ({}, [])
    described = {name: entry for entry in entries for name in (entry.model, entry.alias)}
    chosen = [described.get(name) or ModelEntry(model=name) for name in names]
    return chosen or entries, Settings.model_validate(keys | variables | given)


def _variables(environment: Mapping[str, str]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for variable, text in environment.items():
        name = variable.removeprefix(PREFIX).lower()
        # Kubernetes makes up variables such as STATEROOM_PORT=tcp://... for a service of this name.
        made_up = text.startswith("tcp://") or name.startswith(("service_", "port_"))
        if not variable.startswith(PREFIX) or made_up or not text:
            continue
        field = Settings.model_fields.get(name)
        is_list = name == "models" or (field and get_origin(field.annotation) is list)
        values[name] = [part.strip() for part in text.split(",")] if is_list else text
    return values


def _file(path: Path) -> tuple[dict[str, Any], list[ModelEntry]]:
    try:
        keys = tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as fault:
        raise LoadError(f"{path} is not valid TOML: {fault}") from fault
    if (version := keys.pop("version", FILE_VERSION)) != FILE_VERSION:
        raise LoadError(
            f"{path} has version {version!r}; this Stateroom reads version {FILE_VERSION}"
        )
    tables = keys.pop("models", [])
    if not isinstance(tables, list) or not all(isinstance(t, dict | str) for t in tables):
        raise LoadError(f"{path}: write each model as a [[models]] table with the key `model`")

    def tidy(table: dict[str, Any] | str) -> dict[str, Any]:
        """Keys may be spelt as flags are, and paths start from the file's folder."""
        table = {"model": table} if isinstance(table, str) else table
        table = {key.replace("-", "_"): value for key, value in table.items()}
        for key, value in table.items():
            if not isinstance(value, str):
                continue
            beside = path.parent / Path(value).expanduser()
            if key in PATH_KEYS or (key in MAYBE_PATH_KEYS and beside.exists()):
                table[key] = str(beside)
            elif key in ("api_key", "allow_origin", "allow_host"):
                table[key] = [value]
        return table

    keys = tidy(keys)
    _checked(Settings, keys, f"{path}: {{}}")
    return keys, [_checked(ModelEntry, tidy(table), f"{path}: models.{{}}") for table in tables]


def _checked(
    kind: type[Checked], values: Mapping[str, Any], place: str, spell: Any = str
) -> Checked:
    try:
        return kind.model_validate(values)
    except ValidationError as fault:
        first = next(
            (e for e in fault.errors() if e["type"] == "extra_forbidden"), fault.errors()[0]
        )
        name = str(first["loc"][0])
        problem = first["msg"]
        if first["type"] == "extra_forbidden":
            problem = "there is no such setting" + _suggestion(
                name, [*kind.model_fields, "models"], spell
            )
        raise LoadError(f"{place.replace('{}', spell(name))}: {problem}") from None


def _suggestion(name: str, known: Collection[str], spell: Any) -> str:
    close = get_close_matches(name, known, 1)
    return f". Did you mean {spell(close[0])}?" if close else ""
