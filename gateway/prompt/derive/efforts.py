"""For each `reasoning_effort` that a client may send, the nearest that a template has."""

from collections.abc import Sequence
from typing import Any

from gateway.prompt.derive.reasoning import reasoning_switch
from gateway.prompt.derive.samples import Samples

LEVELS = ("minimal", "low", "medium", "high", "xhigh", "max")
_NO_REASONING = ("none", "no_think")
_UNKNOWN = "sampleeffort"


class Efforts:
    def __init__(self, source: str, samples: Samples, listed: Sequence[str]) -> None:
        """`listed` are those that the model knows, if the template cannot tell."""
        self._samples = samples
        self._switch = reasoning_switch(samples)
        self._given_for = {level: level for level in ("none", *LEVELS)}
        if listed:
            self._given_for = _nearest_of(listed) | {"none": listed[0]}
        elif "reasoning_effort" in source:
            self._given_for |= self._derived(source)

    def variables(self, effort: str) -> dict[str, Any]:
        given = self._given_for.get(effort, effort)
        return {"reasoning_effort": given, self._switch: effort != "none"}

    def _derived(self, source: str) -> dict[str, str]:
        """A template rejects an effort that it lacks, or takes it for its default."""
        default = self._prompt(_UNKNOWN, on=True)
        prompts = {level: self._prompt(level, on=True) for level in LEVELS}
        named = {level for level in LEVELS if f"'{level}'" in source or f'"{level}"' in source}
        accepted = [level for level in LEVELS if prompts[level]]
        known = [level for level in accepted if prompts[level] != default or level in named]
        if not known:
            return {}

        given_for = _nearest_of(known)
        if default and default not in (prompts[level] for level in known):
            # The default has no name, and lies below those that have one.
            given_for |= {level: level for level in LEVELS[: LEVELS.index(known[0])]}
        off = [name for name in _NO_REASONING if self._prompt(name, on=False) not in ("", default)]
        given_for["none"] = off[0] if off else given_for[LEVELS[0]]
        return given_for

    def _prompt(self, effort: str, *, on: bool) -> str:
        variables: dict[str, Any] = {"reasoning_effort": effort, self._switch: on}
        return self._samples.render(**variables)


def _nearest_of(known: Sequence[str]) -> dict[str, str]:
    """Of two that are as near, the higher."""

    def nearest(level: str) -> str:
        rank = LEVELS.index(level)
        return min(reversed(known), key=lambda other: abs(LEVELS.index(other) - rank))

    return {level: nearest(level) for level in LEVELS}
