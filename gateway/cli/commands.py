"""The commands of `stateroom`. Each imports its work when it runs, so that help is quick."""

import gc
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Annotated

from cyclopts import App, CycloptsError, Group, Parameter, UnknownOptionError, validators
from pydantic import ValidationError

from backends.protocol import LoadError
from gateway.cli.completion import Shell, completion_script
from gateway.cli.flags import (
    ADDRESS,
    ALL,
    COMMON,
    FILES,
    HOST_AND_PORT,
    SAMPLING,
    SERVING,
    TRUST,
    settings_flags,
)
from gateway.cli.invocation import Invocation
from gateway.cli.process import exiting_at_once_on_ctrl_c
from gateway.cli.terminal import printable, tell
from gateway.cli.translate.options import Options
from gateway.cli.usage_error import UsageError
from gateway.errors import ServerError
from gateway.settings import Settings

TRANSLATOR = "google-t5/t5-small"

# The settings that each command has a use for, or the commonest of them.
USUAL_LOADING = {"quantize", "context_length", "backend", "threads", "config"}
FOR_ASKING = ADDRESS | SAMPLING | USUAL_LOADING
FOR_PULL = FILES | {"quantize", "config"}
FOR_LIST = ADDRESS | TRUST | {"prefix_folder", "config"}
FOR_SHOW = ADDRESS | FILES - {"alias", "draft_model"} | {"config"}
FOR_PS = ADDRESS | {"config"}
FOR_CACHE = {"prefix_folder", "config"}
CHOSEN_BY_TRIALS = {"temperature", "max_tokens"}
FOR_CHECK = USUAL_LOADING | {"api_key", "api_key_file", "dtype", "device", "kernels"}
LOADS_HERE = (
    "It also takes the other flags of `stateroom serve --help` that say how a model is loaded. "
    "With any of those, the model is loaded here, even if a server is running."
)

Switch = Annotated[bool, Parameter(negative=(), show_default=False)]
Yes = Annotated[Switch, Parameter(name=["--yes", "-y"])]
System = Annotated[str, Parameter(show_default=False)]
Seed = Annotated[int | None, Parameter(validator=validators.Number(gte=-(2**63), lt=2**64))]

USE = Group("Use a model", sort_key=1)
MANAGE = Group("Manage models", sort_key=2)
OTHER = Group("Other", sort_key=3)

app = App(
    name="stateroom",
    help="A local LLM gateway with the OpenAI API.",
    version=lambda: version("stateroom"),
    group_commands=OTHER,
)


def _downloaded_names(_: object) -> list[str]:
    from backends.loader.cached_models import cached_models

    return [model.name for model in cached_models()]


Downloaded = Annotated[str, Parameter(completer=_downloaded_names)]
Model = Annotated[str | None, Parameter(completer=_downloaded_names)]


@app.command(group=USE, sort_key=1)
def serve(
    *models: Downloaded, settings: Annotated[Settings | None, settings_flags(shown=ALL)] = None
) -> None:
    """Serve models over HTTP.

    Parameters
    ----------
    models
        Hub ids, folders, GGUF files, or names of Ollama's and LM Studio's models.
        owner/repo:Q4_K_M picks a file. The first is the default.
    """
    with _uncollected(), exiting_at_once_on_ctrl_c():
        from gateway.cli.serve import serve

    invocation = Invocation.of(models, settings, log_requests=True)
    serve(invocation.models, invocation.settings)


@app.command(name="run", group=USE, sort_key=2, help_epilogue=LOADS_HERE)
def run_once(
    *prompt: str,
    model: Annotated[Model, Parameter(alias="-m")] = None,
    system: System = "",
    seed: Seed = None,
    url: str | None = None,
    settings: Annotated[
        Settings | None, settings_flags(shown=FOR_ASKING, taken=ALL - SERVING)
    ] = None,
) -> None:
    """Answer one prompt, and print only the answer.

    Parameters
    ----------
    prompt
        It follows all of standard input, unless that is a terminal. If it begins with a hyphen,
        put `--` before it.
    model
        Default: the first configured model, else the running server's, else a small one.
    system
        A system message.
    seed
        The same seed gives the same answer.
    url
        Use this server. Default: the running one, if it has the model.
    """
    from gateway.cli.run.command import run

    if model == "":  # as from an empty variable
        raise UsageError("--model is empty. Name a model, or leave the flag out.")
    invocation = Invocation.of([model], settings, quiet=not sys.stderr.isatty())
    run(prompt, url, system, seed, invocation)


@app.command(group=USE, sort_key=3, help_epilogue=LOADS_HERE)
def chat(
    model: Model = None,
    *,
    system: System = "",
    seed: Seed = None,
    url: str | None = None,
    settings: Annotated[Settings | None, settings_flags(shown=FOR_ASKING)] = None,
) -> None:
    """Chat in the terminal. Piped lines are separate turns.

    Parameters
    ----------
    model
        Default: the first configured model, else the running server's, else a small one.
    system
        A system message.
    seed
        The same seed gives the same replies.
    url
        Use this server. Default: the running one, if it has the model.
    """
    from gateway.cli.chat.command import chat

    chat(url, system, seed, Invocation.of([model], settings))


@app.command(group=USE, sort_key=4, help_epilogue=LOADS_HERE)
def translate(
    file: Annotated[list[Path] | None, Parameter(allow_leading_hyphen=True, negative=())] = None,
    *,
    options: Annotated[Options, Parameter(name="*")],
    model: Model = None,
    url: str | None = None,
    settings: Annotated[Settings | None, settings_flags(shown=ADDRESS | USUAL_LOADING)] = None,
) -> None:
    """Translate files, folders or standard input.

    Parameters
    ----------
    file
        Files and folders. Default: standard input.
    model
        Default: the first configured model, else google-t5/t5-small.
    url
        Use this server. Default: the running one, if it has the model.
    """
    from gateway.cli.client import Client
    from gateway.cli.placement import place, tell_of_standing
    from gateway.cli.translate.command import translate

    invocation = Invocation.of([model], settings)
    with ExitStack() as stack:

        def connect() -> Client:
            placement = place(url, invocation, TRANSLATOR)
            if placement.url:
                tell(f"Asking {placement}.")
            tell_of_standing(invocation, placement, sampling=False)
            # A standing temperature or limit is meant for chat, and would spoil a translation.
            return stack.enter_context(placement.connect(**invocation.typed(SAMPLING)))

        succeeded = translate(file or (), options, connect)
    if not succeeded:
        sys.exit(1)


@app.command(group=MANAGE, sort_key=1)
def pull(
    *models: str, settings: Annotated[Settings | None, settings_flags(shown=FOR_PULL)] = None
) -> None:
    """Download models into the Hugging Face cache.

    Parameters
    ----------
    models
        Hub ids; owner/repo:Q4_K_M picks a file. Default: the configured models, else a small one.
    """
    from gateway.cli.downloads import pull

    invocation = Invocation.of(models, settings)
    invocation.warn_of_unused(ALL - FOR_PULL - COMMON, "`pull` only downloads")
    pull(invocation.models, invocation.settings)


@app.command(name="list", alias="ls", group=MANAGE, sort_key=2)
def list_models(
    *,
    url: str | None = None,
    settings: Annotated[Settings | None, settings_flags(shown=FOR_LIST)] = None,
) -> None:
    """List the downloaded models, and which of them are loaded.

    Parameters
    ----------
    url
        The server to ask. Default: the one at --host and --port.
    """
    from gateway.cli.downloads import list_models

    invocation = Invocation.of((), settings)
    invocation.warn_of_unused(ALL - FOR_LIST - COMMON, "`list` loads nothing")
    if url:
        invocation.warn_of_unused(HOST_AND_PORT, "--url names the server")
    list_models(url, invocation.settings)


@app.command(group=MANAGE, sort_key=3)
def show(
    model: Downloaded,
    *,
    url: str | None = None,
    settings: Annotated[Settings | None, settings_flags(shown=FOR_SHOW, taken=FOR_SHOW)] = None,
) -> None:
    """Describe a model, without loading or downloading it.

    Parameters
    ----------
    model
        A name that `list` shows, a folder or a GGUF file.
    url
        Describe it as this server has it.
    """
    from gateway.cli.show import show

    invocation = Invocation.of([model], settings)
    if not invocation.name:
        raise UsageError("Name a model. `stateroom list` shows them.")
    if url:
        invocation.refuse_with_url(FILES)
    show(model, url, invocation)


@app.command(group=MANAGE, sort_key=4)
def ps(
    *,
    url: str | None = None,
    settings: Annotated[Settings | None, settings_flags(shown=FOR_PS, taken=FOR_PS)] = None,
) -> None:
    """Show what the running server has loaded, and what it is doing.

    Parameters
    ----------
    url
        The server to ask. Default: the one at --host and --port.
    """
    from gateway.cli.ps import ps

    invocation = Invocation.of((), settings)
    if url:
        invocation.refuse_with_url()
    ps(url, invocation.settings)


@app.command(group=MANAGE, sort_key=5)
def rm(*models: Downloaded, yes: Yes = False) -> None:
    """Remove models from the Hugging Face cache. It asks first.

    Parameters
    ----------
    models
        Names as `list` shows them. With a tag, as in owner/repo:Q4_K_M, only that file goes.
    yes
        Do not ask.
    """
    from gateway.cli.remove import remove

    if not remove(models, ask=not yes):
        sys.exit(1)


cache = App(
    name="cache",
    help="Show or clear Stateroom's own caches.",
    group=MANAGE,
    sort_key=6,
    group_commands=Group("Commands", sort_key=0),
)
app.command(cache)
CacheFlags = Annotated[Settings | None, settings_flags(shown=FOR_CACHE, taken=FOR_CACHE)]


@cache.default
def list_caches(*, settings: CacheFlags = None) -> None:
    from gateway.cli.caches import list_caches

    list_caches(Invocation.of((), settings).settings)


@cache.command
def clear(*kinds: str, yes: Yes = False, settings: CacheFlags = None) -> None:
    """Remove the caches, but no model. It asks first.

    Parameters
    ----------
    kinds
        As `stateroom cache` shows them, such as weights. Default: all.
    yes
        Do not ask.
    """
    from gateway.cli.caches import clear_caches

    if not clear_caches(kinds, Invocation.of((), settings).settings, ask=not yes):
        sys.exit(1)


@app.command(
    help_epilogue="It also takes the other flags of `stateroom serve --help` for loading a model."
)
def check(
    model: Model = None,
    *,
    url: str | None = None,
    json: Switch = False,
    settings: Annotated[Settings | None, settings_flags(shown=FOR_CHECK)] = None,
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
    from gateway.cli.check.command import check_model, check_url
    from gateway.cli.placement import warn_of_unused_with_url

    invocation = Invocation.of([model], settings)
    invocation.warn_of_unused(SERVING, "only `serve` takes that")
    invocation.warn_of_unused(CHOSEN_BY_TRIALS, "each trial chooses its own")
    fields = invocation.typed(SAMPLING - CHOSEN_BY_TRIALS)
    if url:
        warn_of_unused_with_url(invocation)
        passed = check_url(url, model, invocation.settings, as_json=json, **fields)
    else:
        invocation.warn_of_unused(ADDRESS, "without --url, `check` loads the model itself")
        passed = check_model(invocation.models[:1], invocation.settings, as_json=json, **fields)
    sys.exit(0 if passed else 1)


@app.command
def completion(shell: Shell, /) -> None:
    """Print a script that lets a shell complete commands, flags and models.

    Parameters
    ----------
    shell
        Save the script, and `source` it in this shell's start-up file; in zsh, after `compinit`.
    """
    print(completion_script(app, shell))


def run(arguments: Sequence[str]) -> None:
    try:
        app(arguments, exit_on_error=False, print_error=False)
    except CycloptsError as fault:
        print(printable(f"stateroom: {_usage_error(fault)}"), file=sys.stderr)
        sys.exit(2)
    except UsageError as fault:
        print(printable(f"stateroom: {fault}"), file=sys.stderr)
        sys.exit(2)
    except (LoadError, ServerError) as fault:
        sys.exit(printable(f"stateroom: {fault}"))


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
    if isinstance(fault, UnknownOptionError) and tuple(fault.command_chain or ()) == ("run",):
        return f"{fault} If it is part of the prompt, put -- before the prompt."
    if not isinstance(fault.__cause__, ValidationError):
        return str(fault)
    first = fault.__cause__.errors()[0]
    flag = str(first["loc"][0]).replace("_", "-")
    return f"--{flag}: {first['msg']}"
