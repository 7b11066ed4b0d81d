"""Merges the sources of settings: flags over STATEROOM_* variables over the TOML file."""

import tomllib
from collections.abc import Callable, Mapping, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any, TypeVar, get_origin

from pydantic import BaseModel, ValidationError

from backends.protocol import LoadError
from gateway.settings import ModelEntry, Settings
from gateway.text import read_text

PREFIX = "STATEROOM_"
FILE_VERSION = 1
PATH_KEYS = (
    "chat_template",
    "api_key_file",
    "ssl_certfile",
    "ssl_keyfile",
    "trace",
    "prefix_folder",
)
MAYBE_PATH_KEYS = ("model", "draft_model", "weight_file", "config_file", "tokenizer_file", "mmproj")
LIST_KEYS = ("api_key", "allow_origin", "allow_host")  # a lone string stands for a list of one

Validated = TypeVar("Validated", bound=BaseModel)


def configure(
    names: Sequence[str], flags: Settings | None, environment: Mapping[str, str]
) -> tuple[list[ModelEntry], Settings]:
    given = flags.model_dump(exclude_unset=True) if flags else {}
    variables = _read_environment(environment)
    names_in_environment = variables.pop("models", [])
    _validate(Settings, variables, PREFIX, spell=str.upper)

    path = given.get("config") or variables.get("config")
    file_settings, file_models = _read_file(Path(path)) if path else ({}, [])
    settings = Settings.model_validate(file_settings | variables | given)

    names = names or names_in_environment
    if not names:
        return file_models, settings
    described = {name: entry for entry in file_models for name in (entry.model, entry.alias)}
    return [described.get(name) or ModelEntry(model=name) for name in names], settings


def _read_environment(environment: Mapping[str, str]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for variable, text in environment.items():
        if not variable.startswith(PREFIX) or not text:
            continue
        name = variable.removeprefix(PREFIX).lower()
        # Kubernetes sets variables such as STATEROOM_PORT=tcp://... for a service of this name.
        if text.startswith("tcp://") or name.startswith(("service_", "port_")):
            continue
        if _is_list(name):
            values[name] = [part.strip() for part in text.split(",")]
        else:
            values[name] = text
    return values


def _is_list(name: str) -> bool:
    if name == "models":
        return True
    field = Settings.model_fields.get(name)
    return field is not None and get_origin(field.annotation) is list


def _read_file(path: Path) -> tuple[dict[str, Any], list[ModelEntry]]:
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

    settings = _normalise(keys, path.parent)
    _validate(Settings, settings, f"{path}: ")
    models = []
    for table in tables:
        if isinstance(table, str):
            table = {"model": table}
        models.append(_validate(ModelEntry, _normalise(table, path.parent), f"{path}: models."))
    return settings, models


def _normalise(table: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """Keys may be spelt as flags are, and paths start from the file's folder."""
    values = {key.replace("-", "_"): value for key, value in table.items()}
    for key, value in values.items():
        if not isinstance(value, str):
            continue
        path = folder / Path(value).expanduser()
        if key in PATH_KEYS or (key in MAYBE_PATH_KEYS and path.exists()):
            values[key] = str(path)
        elif key in LIST_KEYS:
            values[key] = [value]
    return values


def _validate(
    schema: type[Validated],
    values: Mapping[str, Any],
    prefix: str,
    spell: Callable[[str], str] = str,
) -> Validated:
    """An error names the setting as its source does: `prefix`, then `spell(name)`."""
    try:
        return schema.model_validate(values)
    except ValidationError as fault:
        errors = fault.errors()
    # A misspelt name comes first, since it may be the cause of the other errors.
    unknown = [error for error in errors if error["type"] == "extra_forbidden"]
    error = unknown[0] if unknown else errors[0]
    name = str(error["loc"][0])
    problem = error["msg"]
    if unknown:
        problem = "there is no such setting"
        if close := get_close_matches(name, [*schema.model_fields, "models"], 1):
            problem += f". Did you mean {spell(close[0])}?"
    raise LoadError(f"{prefix}{spell(name)}: {problem}")
