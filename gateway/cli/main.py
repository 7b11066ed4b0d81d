"""The `stateroom` command. Each command imports its work when it runs, so that help is quick."""

import logging
import sys
from importlib.metadata import version
from typing import Annotated

from cyclopts import App, CycloptsError, Parameter
from pydantic import ValidationError

from backends.protocol import LoadError
from gateway.errors import ServerError
from gateway.settings import DEFAULT_MODEL, Settings

Flags = Annotated[Settings | None, Parameter(name="*")]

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
        Hub ids, folders or GGUF files. The first is the default model.
    """
    from gateway.cli.serve import serve

    serve(models or [DEFAULT_MODEL], settings or Settings())


@app.command
def check(
    model: str | None = None,
    *,
    url: str | None = None,
    json: Annotated[bool, Parameter(negative=())] = False,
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

    if url:
        passed = check_url(url, model, None, as_json=json)
    else:
        passed = check_model(model or DEFAULT_MODEL, settings or Settings(), as_json=json)
    sys.exit(0 if passed else 1)


def main() -> None:
    logging.basicConfig(format="%(levelname)s %(message)s", level=logging.WARNING)
    for package in ("gateway", "backends"):
        logging.getLogger(package).setLevel(logging.INFO)
    try:
        app(exit_on_error=False, print_error=False)
    except CycloptsError as fault:
        print(f"stateroom: {_usage_error(fault)}", file=sys.stderr)
        sys.exit(2)
    except (LoadError, ServerError) as fault:
        sys.exit(f"stateroom: {fault}")


def _usage_error(fault: CycloptsError) -> str:
    if not isinstance(fault.__cause__, ValidationError):
        return str(fault)
    first = fault.__cause__.errors()[0]
    flag = str(first["loc"][0]).replace("_", "-")
    return f"--{flag}: {first['msg']} (got {first['input']})"
