"""The intersection and the difference of sets of values, each given as a list of branches."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from gateway.reply.schemas.branches import (
    NEVER,
    Array,
    Branch,
    Complement,
    Conjunction,
    Constants,
    Number,
    Object,
    Text,
    joined,
)
from gateway.reply.schemas.losses import Loss
from gateway.reply.schemas.scalars import Scalars, has_room, higher, lower

MOST_CASES = 64  # that choices may multiply to; the parser follows all of them at once
MOST_WORK = 300_000  # branches and keys compared, for one schema: about a second
_SMALL_WORK = 36  # what is still done after that, since every node needs it
_MOST_EXCLUDED = 400  # characters; the pattern that rules strings out grows with their square


class InexpressibleError(Exception):
    """The result has too many cases, or cannot be said in branches."""


class Algebra:
    def __init__(self, scalars: Scalars, is_empty: Callable[[Conjunction], bool]) -> None:
        self._scalars = scalars
        self._is_empty = is_empty
        self._work = 0

    def both(self, firsts: Sequence[Branch], seconds: Sequence[Branch]) -> list[Branch]:
        pairs = len(firsts) * len(seconds)
        is_plain = min(len(firsts), len(seconds)) == 1 or pairs <= _SMALL_WORK
        found = []
        for first in firsts:
            for second in seconds:
                if not is_plain:
                    self.spend(1)
                if (weight := _weight(first, second)) > _SMALL_WORK:
                    self.spend(weight)
                if branch := self._both(first, second):
                    losses = joined(first.losses, second.losses)
                    sources = joined(first.sources, second.sources)
                    found.append(replace(branch, losses=losses, sources=sources))
        return self.bounded(found, len(firsts) + len(seconds))

    def without(
        self, firsts: Sequence[Branch], seconds: Sequence[Branch], loss: Loss
    ) -> list[Branch]:
        """A branch that cannot be cut exactly stays whole, and carries the loss."""
        found = list(firsts)
        for second in seconds:
            pieces: list[Branch] = []
            for first in found:
                if len(firsts) * len(seconds) > _SMALL_WORK:
                    self.spend(_SMALL_WORK if first.type == "object" else 1)
                try:
                    pieces += list(self._without(first, second, loss))
                except InexpressibleError:
                    pieces.append(first.losing(loss))
            found = self.bounded(pieces, len(firsts))
        return found

    def bounded(self, branches: list[Branch], count_before: int) -> list[Branch]:
        if len(branches) > max(MOST_CASES, count_before):
            raise InexpressibleError
        return branches

    def value_of(self, branch: Object, key: str) -> Conjunction:
        if key in branch.properties:
            return branch.properties[key]
        demands = (self._scalars.by_pattern(rule, key) or rule.otherwise for rule in branch.rules)
        return joined(*demands)

    def spend(self, work: int) -> None:
        self._work += work
        if self._work > MOST_WORK:
            raise InexpressibleError

    def _both(self, first: Branch, second: Branch) -> Branch | None:
        if first.type != second.type:
            return None
        match first, second:
            case Constants(), Constants() | Text() | Number():
                values = self._fitting(first, second)
                return replace(first, values=values) if values else None
            case _, Constants():
                return self._both(second, first)
            case Number(), Number():
                number = Number(
                    first.is_integer or second.is_integer,
                    higher(first.lower, second.lower),
                    lower(first.upper, second.upper),
                    joined(first.multiples, second.multiples),
                )
                return number if has_room(number) else None
            case Text(), Text():
                text = Text(
                    patterns=joined(first.patterns, second.patterns),
                    formats=joined(first.formats, second.formats),
                    excluded=joined(first.excluded, second.excluded),
                )
                return _with_counts_of(text, first, second)
            case Array(), Array():
                return self._both_arrays(first, second)
            case Object(), Object():
                return self._both_objects(first, second)
        raise AssertionError(first.type)

    def _fitting(self, listed: Constants, other: Constants | Text | Number) -> tuple[Any, ...]:
        if isinstance(other, Constants):
            allowed = set(other.values)
            return tuple(value for value in listed.values if value in allowed)
        return self._scalars.fitting(listed.values, other)

    def _both_arrays(self, first: Array, second: Array) -> Branch | None:
        length = max(len(first.prefix), len(second.prefix))
        # One item more stands for all that follow the prefix.
        for index in range(min(length + 1, max(first.least, second.least))):
            if self._clash(first.item(index), second.item(index)):
                return None
        array = Array(
            prefix=tuple(joined(first.item(index), second.item(index)) for index in range(length)),
            rest=joined(first.rest, second.rest),
            is_unique=first.is_unique or second.is_unique,
        )
        return _with_counts_of(array, first, second)

    def _both_objects(self, first: Object, second: Object) -> Branch | None:
        required = joined(first.required, second.required)
        for key in required:
            if self._clash_at(first, second, key):
                return None
        keys = joined(first.properties, second.properties, required)
        self._work += min(len(keys), _SMALL_WORK)  # `both` has counted a larger number
        has_list = first.listed is not None or second.listed is not None
        both = Object(
            properties={
                key: joined(self.value_of(first, key), self.value_of(second, key)) for key in keys
            },
            required=required,
            rules=joined(first.rules, second.rules),
            names=joined(first.names, second.names),
            listed=joined(first.listed or (), second.listed or ()) if has_list else None,
        )
        return _with_counts_of(both, first, second)

    def _clash_at(self, first: Object, second: Object, key: str) -> bool:
        """A branch that contradicts itself is kept, so that only its bad key need be loosened."""
        for branch in (first, second):
            if key not in branch.required and self._is_empty(self.value_of(branch, key)):
                return True
        return self._clash(self.value_of(first, key), self.value_of(second, key))

    def _clash(self, first: Conjunction, second: Conjunction) -> bool:
        return bool(first and second) and self._is_empty(first + second)

    def _without(self, first: Branch, second: Branch, loss: Loss) -> Iterator[Branch]:
        if self._both(first, second) is None:
            yield first
            return
        if second.losses:  # it admits too much, so its complement would admit too little
            raise InexpressibleError
        match first, second:
            case Constants(), Constants() | Text() | Number():
                taken = set(self._fitting(first, second))
                if values := tuple(value for value in first.values if value not in taken):
                    yield replace(first, values=values)
            case Number(), Number() | Constants():
                yield from _numbers_without(first, second)
            case Text(), Constants():
                excluded = joined(first.excluded, self._fitting(second, first))
                if sum(map(len, excluded)) > _MOST_EXCLUDED:
                    raise InexpressibleError
                yield replace(first, excluded=excluded)
            case Text(), Text():
                if {*second.all_patterns, *second.formats} - {*first.all_patterns, *first.formats}:
                    raise InexpressibleError
                yield from _with_other_counts(first, second)
            case Array(), Array():
                yield from self._arrays_without(first, second, loss)
            case Object(), Object():
                yield from self._objects_without(first, second, loss)
            case _:
                raise InexpressibleError

    def _unlike(self, first: Conjunction, second: Conjunction, loss: Loss) -> Conjunction:
        """What fits the first and not the second. Empty if nothing does."""
        if set(second) <= set(first):
            return ()
        unlike = (*first, Complement(second, loss))
        return () if self._is_empty(unlike) else unlike

    def _arrays_without(self, first: Array, second: Array, loss: Loss) -> Iterator[Branch]:
        length = max(len(first.prefix), len(second.prefix))
        if second.is_unique and not first.is_unique:
            raise InexpressibleError
        if min(first.most, second.most) > length and self._unlike(first.rest, second.rest, loss):
            raise InexpressibleError
        yield from _with_other_counts(first, second)
        for index in range(int(min(length, first.most))):
            if unlike := self._unlike(first.item(index), second.item(index), loss):
                prefix = [first.item(each) for each in range(length)]
                prefix[index] = unlike
                yield replace(first, least=max(first.least, index + 1), prefix=tuple(prefix))

    def _objects_without(self, first: Object, second: Object, loss: Loss) -> Iterator[Branch]:
        if self._unlike(first.names, second.names, loss) or self._limits_other_keys(
            first, second, loss
        ):
            raise InexpressibleError
        yield from _with_other_counts(first, second)
        for key in second.required:
            if key not in first.required:
                yield replace(first, properties={**first.properties, key: NEVER})
        for key in joined(first.properties, second.properties):
            self.spend(1)
            if unlike := self._unlike(self.value_of(first, key), self.value_of(second, key), loss):
                properties = {**first.properties, key: unlike}
                yield replace(first, properties=properties, required=joined(first.required, [key]))

    def _limits_other_keys(self, first: Object, second: Object, loss: Loss) -> bool:
        """Whether a key that neither declares could fit the first and not the second."""
        if any(not rule.by_pattern and self._is_empty(rule.otherwise) for rule in first.rules):
            return False
        return any(
            rule.by_pattern or self._unlike((), rule.otherwise, loss)
            for rule in second.rules
            if rule not in first.rules
        )


def _weight(first: Branch, second: Branch) -> int:
    """What joining them copies. A schema may pile up thousands of parts, or of keys."""
    if first.type != second.type or not (first.sources and second.sources):
        return 0
    keys = [len(each.properties) for each in (first, second) if isinstance(each, Object)]
    return len(first.sources) + len(second.sources) + sum(keys)


def _with_counts_of(
    branch: Text | Array | Object, first: Text | Array | Object, second: Text | Array | Object
) -> Branch | None:
    least = max(first.least, second.least)
    most = min(first.most, second.most)
    return replace(branch, least=least, most=most) if least <= most else None


def _with_other_counts(
    first: Text | Array | Object, second: Text | Array | Object
) -> Iterator[Branch]:
    """The parts of the first that are too short or too long for the second."""
    if first.least < second.least:
        yield replace(first, most=min(first.most, second.least - 1))
    if second.most < first.most:
        yield replace(first, least=max(first.least, int(second.most) + 1))


def _numbers_without(first: Number, second: Number | Constants) -> Iterator[Branch]:
    if isinstance(second, Constants):
        values: list[Any] = sorted(second.values)
        gaps = [((value, True), (value, True)) for value in values]
    elif second.is_integer > first.is_integer or set(second.multiples) - set(first.multiples):
        raise InexpressibleError
    else:
        gaps = [(second.lower, second.upper)]
    rest = first
    for (start, has_start), (end, has_end) in gaps:
        below = replace(rest, upper=lower(rest.upper, (start, not has_start)))
        if has_room(below):
            yield below
        rest = replace(rest, lower=higher(rest.lower, (end, not has_end)))
    if has_room(rest):
        yield rest
