"""The `stateroom` command. Each command imports its work when it runs, so that help is quick."""

import sys
from importlib.metadata import version
from typing import Annotated

from cyclopts import App, CycloptsError, Parameter
from pydantic import ValidationError

from backends.protocol import LoadError
from gateway.settings import DEFAULT_MODEL, Settings

app = App(
    name="stateroom",
    help="A local LLM gateway with the OpenAI API.",
    version=lambda: version("stateroom"),
)


@app.command
def serve(*models: str, settings: Annotated[Settings | None, Parameter(name="*")] = None) -> None:
    """Serve models over HTTP.

    Parameters
    ----------
    models
        Hub ids, folders or GGUF files. The first is the default model.
    """
    from gateway.cli.serve import serve

    serve(models or [DEFAULT_MODEL], settings or Settings())


def main() -> None:
    try:
        app(exit_on_error=False, print_error=False)
    except CycloptsError as fault:
        print(f"stateroom: {_usage_error(fault)}", file=sys.stderr)
        sys.exit(2)
    except LoadError as fault:
        sys.exit(f"stateroom: {fault}")


def _usage_error(fault: CycloptsError) -> str:
    if not isinstance(fault.__cause__, ValidationError):
        return str(fault)
    first = fault.__cause__.errors()[0]
    flag = str(first["loc"][0]).replace("_", "-")
    return f"--{flag}: {first['msg']} (got {first['input']})"
