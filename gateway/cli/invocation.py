"""What a command was asked for, and which of it was typed as flags.

A flag is meant for this one command. Variables and the config file are standing settings, which
the user's own server probably shares.
"""

import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from gateway.cli.flags import HOST_AND_PORT, SAMPLING, flag_list
from gateway.cli.logs import start_logging
from gateway.cli.terminal import warn
from gateway.cli.usage_error import UsageError
from gateway.configuration import configure
from gateway.settings import ModelEntry, Settings


@dataclass(frozen=True)
class Invocation:
    name: str | None  # of the first model, as it was typed
    models: list[ModelEntry]  # those named, or else the configured ones
    configured: list[ModelEntry]
    settings: Settings
    flags: frozenset[str]

    @classmethod
    def of(
        cls,
        names: Sequence[str | None],
        flags: Settings | None,
        *,
        log_requests: bool = False,
        quiet: bool = False,
    ) -> "Invocation":
        """Also starts the log, whose form is one of the settings."""
        named = [name for name in names if name]
        configured, settings = configure((), flags, os.environ)
        models = configure(named, flags, os.environ)[0] if named else configured
        start_logging(settings.log_format, requests=log_requests, quiet=quiet)
        typed = frozenset(flags.model_fields_set if flags else ())
        return cls(next(iter(named), None), models, configured, settings, typed)

    def typed(self, names: Collection[str]) -> dict[str, object]:
        """The values of those that were given as flags."""
        return self.settings.model_dump(include=set(self.flags.intersection(names)))

    def standing(self, names: Collection[str], entry: ModelEntry | None) -> dict[str, object]:
        """The values of the others that are set. A model's own win over the general ones."""
        wanted = set(names) - self.flags
        values = self.settings.model_dump(include=wanted, exclude_unset=True)
        if entry:
            values |= entry.model_dump(include=wanted, exclude_unset=True)
        return values

    def sampling(self, entry: ModelEntry | None) -> dict[str, object]:
        return self.standing(SAMPLING, entry) | self.typed(SAMPLING)

    def warn_of_unused(self, names: Collection[str], reason: str) -> None:
        """They are not refused, because an earlier release let every command take every flag."""
        if unused := self.flags.intersection(names):
            warn(f"{flag_list(unused)} will have no effect: {reason}.")

    def refuse_with_url(self, names: Collection[str] = ()) -> None:
        if unusable := self.flags & HOST_AND_PORT.union(names):
            problem = f"{flag_list(unusable)} cannot apply to the server at --url"
            raise UsageError(f"{problem}. Leave out one or the other.")
