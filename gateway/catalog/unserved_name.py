"""What a client is told of a name in Ollama's or LM Studio's style that is not served."""

from backends.checkpoint.stores.advice import advice_for
from backends.checkpoint.stores.lookup import first_named, stored_models
from gateway.catalog.names import LATEST, means_default

LONGEST_ADVISED = 256  # characters


def how_to_serve(name: str, *, on_demand: bool) -> str | None:
    """It lists the stores' folders, but opens no model. The advice names no path."""
    if not name or len(name) > LONGEST_ADVISED:
        return None
    held = stored_models()
    stored = first_named(name, held) or first_named(name.removesuffix(LATEST), held)
    if stored is None:
        return None if means_default(name) else advice_for(name, held)
    if on_demand:
        return (
            f"{stored.store} has it, but it cannot start here; "
            f"`stateroom pull {stored.prefixed(stored.name)}` says why, or fetches what it lacks"
        )
    return (
        f"{stored.store} holds it: restart the server as `stateroom serve {stored.name}`, "
        "or with --on-demand"
    )
