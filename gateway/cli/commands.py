"""The commands of `stateroom`. Each imports its work when it runs, so that help is quick."""

import gc
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Annotated

from cyclopts import App, CycloptsError, Parameter
from pydantic import ValidationError

from backends.protocol import LoadError
from gateway.cli.logs import start_logging
from gateway.cli.process import exiting_at_once_on_ctrl_c
from gateway.cli.translate.options import Options
from gateway.cli.usage_error import UsageError
from gateway.configuration import configure
from gateway.errors import ServerError
from gateway.settings import ModelEntry, Settings

Flags = Annotated[Settings | None, Parameter(name="*", negative_iterable=(), group="Settings")]
Switch = Annotated[bool, Parameter(negative=())]

app = App(
    name="stateroom",
    help="A local LLM gateway with the OpenAI API.",
    version=lambda: version("stateroom"),
)


@app.command
def serve(*models: str, settings: Flags = None) -> None:
    """Serve models over HTTP.

    Parameters
    ----------
    models
        Hub ids, folders or GGUF files; owner/repo:Q4_K_M picks a file. The first is the default.
    """
    with _uncollected(), exiting_at_once_on_ctrl_c():
        from gateway.cli.serve import serve

    entries, settings = _configured(models, settings, log_requests=True)
    serve(entries, settings)


@app.command
def pull(*models: str, settings: Flags = None) -> None:
    """Download models into the Hugging Face cache."""
    from gateway.cli.downloads import pull

    entries, settings = _configured(models, settings)
    pull(entries, settings)


@app.command(name="list")
def list_models(*, url: str | None = None, settings: Flags = None) -> None:
    """List the downloaded models, and which of them the running server has loaded.

    Parameters
    ----------
    url
        The server to ask. Default: the one at --host and --port.
    """
    from gateway.cli.downloads import list_models

    _, settings = _configured((), settings)
    list_models(url, settings)


@app.command
def chat(
    model: str | None = None, *, url: str | None = None, system: str = "", settings: Flags = None
) -> None:
    """Chat in the terminal. /clear starts again, and Ctrl-D ends.

    Parameters
    ----------
    url
        Use this running server, in place of loading the model.
    system
        A system message.
    """
    from gateway.cli.client_commands import chat, connect

    models, settings = _configured([model] if model else (), settings)
    with connect(url, model, models, settings) as client:
        chat(client, system)


@app.command
def translate(
    file: Annotated[list[Path] | None, Parameter(allow_leading_hyphen=True, negative=())] = None,
    *,
    options: Annotated[Options, Parameter(name="*")],
    model: str | None = None,
    url: str | None = None,
    settings: Flags = None,
) -> None:
    """Translate files, folders or standard input.

    Parameters
    ----------
    file
        Files and folders. Default: standard input.
    model
        Default: the first configured model, else google-t5/t5-small.
    url
        Use this running server, in place of loading the model.
    """
    from gateway.cli.client_commands import TRANSLATOR, connect
    from gateway.cli.translate.command import translate

    models, settings = _configured([model] if model else (), settings)
    connection = connect(url, model, models or [ModelEntry(model=TRANSLATOR)], settings)
    with ExitStack() as stack:
        succeeded = translate(file or (), options, lambda: stack.enter_context(connection))
    if not succeeded:
        sys.exit(1)


@app.command
def check(
    model: str | None = None,
    *,
    url: str | None = None,
    json: Switch = False,
    settings: Flags = None,
) -> None:
    """Show on this machine that requests are isolated and replay exactly.

    Parameters
    ----------
    model
        A hub id, folder or GGUF file; with --url, the name that the server gives it.
    url
        Try this OpenAI-compatible server instead.
    json
        Print JSON, for a bug report.
    """
    from gateway.cli.check import check_model, check_url

    models, settings = _configured([model] if model else (), settings)
    if url:
        passed = check_url(url, model, settings, as_json=json)
    else:
        passed = check_model(models[:1], settings, as_json=json)
    sys.exit(0 if passed else 1)


def run(arguments: Sequence[str]) -> None:
    try:
        app(arguments, exit_on_error=False, print_error=False)
    except CycloptsError as fault:
        print(f"stateroom: {_usage_error(fault)}", file=sys.stderr)
        sys.exit(2)
    except UsageError as fault:
        print(f"stateroom: {fault}", file=sys.stderr)
        sys.exit(2)
    except (LoadError, ServerError) as fault:
        sys.exit(f"stateroom: {fault}")


def _configured(
    names: Sequence[str], flags: Settings | None, *, log_requests: bool = False
) -> tuple[list[ModelEntry], Settings]:
    models, settings = configure(names, flags, os.environ)
    start_logging(settings.log_format, requests=log_requests)
    return models, settings


@contextmanager
def _uncollected() -> Iterator[None]:
    """For imports: what they make is here to stay, so searching it for garbage is wasted time."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _usage_error(fault: CycloptsError) -> str:
    if not isinstance(fault.__cause__, ValidationError):
        return str(fault)
    first = fault.__cause__.errors()[0]
    flag = str(first["loc"][0]).replace("_", "-")
    return f"--{flag}: {first['msg']}"
