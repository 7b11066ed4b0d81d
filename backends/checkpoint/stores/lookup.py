"""Which store a name means: a path, then the Hugging Face hub, then Ollama, then LM Studio."""

import logging
import os
import re
from collections.abc import Collection, Iterable

from backends.checkpoint.hub.cache import cached_listing, cached_snapshot, earlier_snapshots
from backends.checkpoint.hub.folder import names_in
from backends.checkpoint.hub.snapshot import listing_on_hub
from backends.checkpoint.hub.weight_names import WEIGHT_SUFFIXES, gguf_models, with_tag
from backends.checkpoint.stores.lm_studio import lm_studio_models
from backends.checkpoint.stores.ollama import LATEST, ollama_models
from backends.checkpoint.stores.stored_model import StoredModel

log = logging.getLogger(__name__)

# Only the oldest repositories have no owner, and none of those has GGUF files for a tag to choose.
_HUB_ID = re.compile(rf"[\w.-]+|[\w.-]+/[\w.-]+(:(?!{LATEST}$).+)?", re.IGNORECASE)


def stored_models() -> list[StoredModel]:
    return [*ollama_models(), *lm_studio_models()]


def first_named(name: str, models: Iterable[StoredModel]) -> StoredModel | None:
    """The name under which one is listed comes before the other names of the rest."""
    fits = [model for model in models if model.answers_to(name)]
    of_first_store = [model for model in fits if model.store == fits[0].store]
    wanted = name.casefold()
    listed = [m for m in of_first_store if m.prefixed(m.name).casefold() == m.prefixed(wanted)]
    return next(iter(listed or fits), None)


def is_path(name: str) -> bool:
    if name.startswith((".", "/", "~")):
        return True
    return os.path.exists(name)  # noqa: PTH110 - unlike pathlib's, it never raises


def find_stored(name: str, *, may_ask_hub: bool) -> StoredModel | None:
    """For a name that is no path. None if it is the hub's, or if no store knows it."""
    if _is_cached(name):
        return None
    stored = first_named(name, stored_models())
    if stored and may_ask_hub and _is_on_hub(name):
        log.warning(
            "%s is a model on huggingface.co, so that is downloaded. For the one that %s holds, "
            "type %s",
            name,
            stored.store,
            stored.prefixed(name),
        )
        return None
    return stored


def _is_cached(name: str) -> bool:
    repository, _, tag = name.partition(":")
    if tag.startswith("//") or not (snapshot := cached_snapshot(repository, None)):
        return False
    if tag:
        return _has_model(names_in(snapshot) | (cached_listing(snapshot) or set()), tag)
    # A repository may be there only for its chat template.
    return any(_has_model(names_in(each), "") for each in [snapshot, *earlier_snapshots(snapshot)])


def _is_on_hub(name: str) -> bool:
    repository, _, tag = name.partition(":")
    return bool(_HUB_ID.fullmatch(name)) and _has_model(listing_on_hub(repository), tag)


def _has_model(names: Collection[str], tag: str) -> bool:
    if tag:
        return bool(with_tag(gguf_models(names), tag))
    return any(name.endswith(WEIGHT_SUFFIXES) for name in names)
