"""How much of each schema of a request is enforced, and what is said about the rest."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from gateway.cancellation import CheckWanted, always_wanted
from gateway.errors import RequestError
from gateway.reply.arguments import arguments_shape
from gateway.reply.constraints import ReplyConstraints
from gateway.reply.formats import KeyValueFormat
from gateway.reply.schemas.losses import TOO_LARGE, Loss, described
from gateway.reply.schemas.shapes import Shape, Simplified
from gateway.reply.schemas.simplify import MOST_SIZE, simplified


@dataclass(frozen=True)
class _HeldSchema:
    owner: str  # as in `the tool search`
    param: str
    is_strict: bool
    simplify: Callable[[int], Simplified]  # to at most this size
    simplified: Simplified

    def refusal(self, *losses: Loss) -> RequestError:
        problem = f"The strict schema of {self.owner} cannot be enforced: {described(losses)}."
        return RequestError(problem, self.param)


class Enforcement:
    """A strict schema that would be loosened is refused here."""

    def __init__(
        self,
        constraints: ReplyConstraints,
        pairs: KeyValueFormat | None,
        check_wanted: CheckWanted = always_wanted,
    ) -> None:
        self._schemas: dict[str | None, _HeldSchema] = {}  # by the tool's name; the format has none
        output_format = constraints.output_format
        if output_format and output_format.kind == "json":
            simplify = partial(simplified, output_format.value, check_wanted=check_wanted)
            self._add(
                None, output_format.param, output_format.param, output_format.strict, simplify
            )
        for tool in constraints.allowed_tools:
            simplify = partial(arguments_shape, tool, pairs, check_wanted=check_wanted)
            self._add(tool.name, f"the tool {tool.name}", "tools", tool.strict, simplify)

    @property
    def arguments(self) -> dict[str, Shape]:
        return {name: each.simplified.shape for name, each in self._schemas.items() if name}

    @property
    def answer(self) -> Shape | None:
        return self._schemas[None].simplified.shape if None in self._schemas else None

    @property
    def losses(self) -> dict[str, Sequence[Loss]]:
        return {each.owner: each.simplified.losses for each in self._schemas.values()}

    def attempts(self) -> Iterator[None]:
        """Yields for each try at a grammar. Before the next, the largest schemas lose depth."""
        yield
        while sizes := [each.simplified.size for each in self._loose() if each.simplified.size]:
            most_size = max(sizes) // 2
            for name, each in self._schemas.items():
                if not each.is_strict and each.simplified.size > most_size:
                    self._schemas[name] = replace(each, simplified=each.simplify(most_size))
            yield

    def refusal_of_largest(self) -> RequestError | None:
        """For when no attempt compiled. None if no schema is strict."""
        strict = [each for each in self._schemas.values() if each.is_strict]
        largest = max(strict, key=lambda each: each.simplified.size, default=None)
        return largest.refusal(Loss("#", "", TOO_LARGE)) if largest else None

    def _loose(self) -> list[_HeldSchema]:
        return [each for each in self._schemas.values() if not each.is_strict]

    def _add(
        self,
        name: str | None,
        owner: str,
        param: str,
        is_strict: bool,
        simplify: Callable[[int], Simplified],
    ) -> None:
        held = _HeldSchema(owner, param, is_strict, simplify, simplify(MOST_SIZE))
        if is_strict and held.simplified.losses:
            raise held.refusal(*held.simplified.losses)
        self._schemas[name] = held
