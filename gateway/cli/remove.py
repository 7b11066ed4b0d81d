"""`stateroom rm`. Every name is checked, and the user asked, before anything is removed."""

import os
from collections.abc import Sequence
from difflib import get_close_matches

from backends.checkpoint.hub.removal import NotCachedError, Removal, plan_removal
from backends.loader.cached_models import cached_models
from backends.protocol import LoadError
from gateway.cli.table import readable_size
from gateway.cli.terminal import confirm, printable, say
from gateway.cli.usage_error import UsageError

OTHER_STORES = {
    "Ollama": "Remove it with `ollama rm {name}`",
    "LM Studio": "Remove it in LM Studio, under My Models",
}


def remove(names: Sequence[str], *, ask: bool) -> bool:
    """Returns whether they were removed."""
    if not names:
        raise UsageError("Name the models to remove. `stateroom list` shows them.")
    removals = _plan(names)
    for removal in removals:
        print(printable(_describe(removal)))
    total = readable_size(sum(removal.size for removal in removals))
    if ask and not confirm(
        f"Remove {total} from the Hugging Face cache, which other programs share?"
    ):
        say("Nothing was removed.")
        return False
    for removal in removals:
        removal.execute()
    print(f"Removed {total}.")
    return True


def _plan(names: Sequence[str]) -> list[Removal]:
    """A repository's tags are planned together, since they may share a blob."""
    tags: dict[str, set[str]] = {}
    for name in names:
        repository, colon, tag = name.partition(":")
        if colon and not tag:  # as from an empty variable; it must not mean the whole repository
            raise UsageError(f"{name} has no tag after its colon.")
        try:
            alone = plan_removal(repository, [tag] if tag else [])
        except NotCachedError as fault:
            raise LoadError(_why_not(name, fault)) from fault
        tags.setdefault(alone.repository, set()).add(tag)
    return [plan_removal(name, () if "" in chosen else chosen) for name, chosen in tags.items()]


def _why_not(name: str, fault: NotCachedError) -> str:
    models = cached_models()
    wanted = name.casefold()
    for model in models:
        if model.stored and model.stored.answers_to(name):
            advice = OTHER_STORES[model.store].format(name=model.stored.name)
            return f"{model.name} belongs to {model.store}. {advice}."
    if os.path.lexists(name):
        return f"{name} is your own file or folder. `rm` removes only from the Hugging Face cache."
    known = [model.name for model in models]
    by_short_name = [each for each in known if each.rpartition("/")[2].casefold() == wanted]
    if close := by_short_name or get_close_matches(name, known, 1, cutoff=0.8):
        return f"{fault}. Did you mean {close[0]}?"
    return f"{fault}. `stateroom list` shows the models."


def _describe(removal: Removal) -> str:
    files = ", ".join(removal.files)
    what = f"{files} of {removal.repository}"
    if removal.is_whole:
        what = f"All of {removal.repository}" + (f", with {files}" if files else "")
    return f"{what}: {readable_size(removal.size)} in {removal.folder}"
