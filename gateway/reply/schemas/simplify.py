"""Turns a schema's branches into shapes, from the outside in, for as long as its size allows."""

from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from gateway.cancellation import CheckWanted, always_wanted
from gateway.reply.lark_json import LONGEST
from gateway.reply.lark_strings import keys_terminal
from gateway.reply.schemas.branches import (
    NEVER,
    UNLIMITED,
    Array,
    Branch,
    Conjunction,
    Constants,
    Number,
    Object,
    Text,
    joined,
)
from gateway.reply.schemas.expansion import Expansion, essential
from gateway.reply.schemas.losses import TOO_LARGE, TOO_MANY_CASES, Loss
from gateway.reply.schemas.nodes import Document, Node
from gateway.reply.schemas.pruning import prune
from gateway.reply.schemas.scalars import Scalars
from gateway.reply.schemas.shapes import (
    MOST_COUNTED,
    ArrayShape,
    Keys,
    ObjectShape,
    Shape,
    ShapeBranch,
    Simplified,
    reachable,
)

MOST_SIZE = 30_000  # about a key each; llguidance numbers a grammar's symbols with 16 bits
_MOST_KINDS_OF_KEYS = 32
_MOST_REQUIRED_ITEMS = 100_000


def simplified(
    schema: Any, most_size: int = MOST_SIZE, check_wanted: CheckWanted = always_wanted
) -> Simplified:
    simplifier = Simplifier(schema, most_size, check_wanted)
    return simplifier.finish(simplifier.expansion.branches((simplifier.root,)))


class Simplifier:
    def __init__(self, schema: Any, most_size: int, check_wanted: CheckWanted) -> None:
        self.root = Document(schema).root
        self.scalars = Scalars(check_wanted)
        self.expansion = Expansion(self.scalars, check_wanted)
        self._most_size = most_size
        self._size = 0
        self._shapes: dict[Conjunction, Shape] = {}
        self._origins: dict[Shape, Conjunction] = {}
        self._unfilled: deque[Shape] = deque()

    def finish(self, root_branches: Sequence[Branch]) -> Simplified:
        root = Shape()
        self._origins[root] = essential((self.root,))
        self._fill(root, root_branches)
        self._fill_the_rest()
        prune(root, self._stand_in_for)
        branches = [branch for shape in reachable(root) for branch in shape.branches]
        return Simplified(root, joined(*(branch.losses for branch in branches)), self._size)

    def _shape(self, conjunction: Conjunction) -> Shape:
        conjunction = essential(conjunction)
        if conjunction not in self._shapes:
            shape = self._shapes[conjunction] = Shape()
            self._origins[shape] = conjunction
            self._unfilled.append(shape)
        return self._shapes[conjunction]

    def _fill_the_rest(self) -> None:
        while self._unfilled:
            shape = self._unfilled.popleft()
            self._fill(shape, self.expansion.branches(self._origins[shape]))

    def _fill(self, shape: Shape, branches: Sequence[Branch]) -> None:
        branches = _without_contrived(branches)
        size = sum(map(self._size_of, branches))
        if self._origins[shape] and size and self._size + size > self._most_size:
            branches = self._types_only(shape, TOO_LARGE)
        else:
            self._size += size
        shape.branches = [built for branch in branches if (built := self._built(branch))]

    def _size_of(self, branch: Branch) -> int:
        match branch:
            case Constants():
                return len(branch.values) // 8  # they share one terminal
            case Array():
                return 1 + len(branch.prefix)
            case Object():
                names = self.expansion.branches(branch.names) if branch.names else []
                listed = sum(len(each.values) for each in names if isinstance(each, Constants))
                return 1 + max(len(branch.properties), listed)
        return int(branch not in (Text(), Number(), Number(is_integer=True)))

    def _stand_in_for(self, shape: Shape) -> Shape:
        branches = self._types_only(shape, "no value fits its schema")
        stand_in = Shape([built for branch in branches if (built := self._built(branch))])
        self._fill_the_rest()
        return stand_in

    def _types_only(self, shape: Shape, reason: str) -> list[Branch]:
        nodes = [part for part in self._origins[shape] if isinstance(part, Node)] or [self.root]
        types = next((node.keywords["type"] for node in nodes if "type" in node.keywords), None)
        typed = self.root.child({"type": sorted(types)} if types else True)
        losses = [node.loss("", reason) for node in nodes]
        return [branch.losing(*losses) for branch in self.expansion.branches((typed,))]

    def _built(self, branch: Branch) -> ShapeBranch | None:
        match branch:
            case Constants():
                return branch
            case Text() | Number():
                return self.scalars.enforceable(branch)
            case Array():
                return self._array(branch)
            case Object():
                return self._object(branch)

    def _array(self, array: Array) -> ArrayShape:
        most = array.most if array.most < LONGEST else UNLIMITED
        prefix = [self._shape(item) for item in array.prefix]
        shape = ArrayShape(prefix, self._shape(array.rest), array.least, most, losses=array.losses)
        if array.least > _MOST_REQUIRED_ITEMS:
            shape.least = 0
            shape.losses += tuple(array.blame(["minItems"], TOO_LARGE))
        if array.is_unique and most > 1:
            shape.is_unique = not prefix and self._has_few_values(array.rest)
            if not shape.is_unique:
                shape.losses += tuple(
                    array.blame(["uniqueItems"], "a grammar cannot compare items")
                )
        return shape

    def _has_few_values(self, conjunction: Conjunction) -> bool:
        branches = self.expansion.branches(conjunction)
        counts = [
            len(each.values) if isinstance(each, Constants) else UNLIMITED for each in branches
        ]
        return sum(counts) <= MOST_COUNTED

    def _object(self, branch: Object) -> ObjectShape:
        properties, texts, losses = self._named(branch)
        others = self._other_keys(branch, texts, sorted(properties))
        if others is None:
            others = [(Keys(), ())]
            keywords = ["patternProperties", "additionalProperties", "propertyNames"]
            losses += branch.blame(keywords, TOO_MANY_CASES)

        least = max(branch.least - len(branch.required), 0)
        most = branch.most - len(branch.required)
        is_open = any(self.expansion.branches(value) for _, value in others)
        has_room_for_all = not is_open and most >= len(properties) - len(branch.required)
        if has_room_for_all or branch.most >= LONGEST:
            most = UNLIMITED
        if least > 1 and (is_open or len(properties) > MOST_COUNTED):
            losses += branch.blame(["minProperties"], "a grammar cannot tell if a key comes twice")
        if len(properties) > MOST_COUNTED and 1 < most < UNLIMITED:
            most = UNLIMITED
            losses += branch.blame(["maxProperties"], TOO_MANY_CASES)
        return ObjectShape(
            members={key: self._shape(value) for key, value in properties.items()},
            required=frozenset(branch.required),
            others=[(keys, self._shape(value)) for keys, value in others],
            declared=frozenset(properties),
            least=min(least, MOST_COUNTED if len(properties) <= MOST_COUNTED else 1),
            most=most,
            losses=joined(branch.losses, losses),
        )

    def _named(self, branch: Object) -> tuple[dict[str, Conjunction], list[Text], list[Loss]]:
        """By `propertyNames`: the declared keys, what others must fit, and what was loosened."""
        order = joined(branch.listed or (), branch.properties)
        properties = {key: branch.properties[key] for key in order}
        texts = []
        allowed: set[str] = set()
        losses: list[Loss] = []
        for names in self.expansion.branches(branch.names):
            if isinstance(names, Text) and (text := self.scalars.enforceable(names)):
                texts.append(text)
                allowed.update(self.scalars.fitting(branch.properties, text))
                losses += text.losses
            elif isinstance(names, Constants) and names.type == "string":
                keys = list(map(str, names.values))
                properties |= {key: self.expansion.value_of(branch, key) for key in keys}
                allowed.update(keys)
                losses += names.losses
        return properties | dict.fromkeys(properties.keys() - allowed, NEVER), texts, losses

    def _other_keys(
        self, branch: Object, texts: Sequence[Text], declared: Sequence[str]
    ) -> list[tuple[Keys, Conjunction]] | None:
        """Undeclared keys, in kinds by the patterns that they match. None if there are too many."""
        kinds = [Keys(text) for text in texts]
        patterns = joined(pattern for rule in branch.rules for pattern, _ in rule.by_pattern)
        for pattern in patterns:
            halves = [half for keys in kinds for half in _split(keys, pattern)]
            inhabited = self._inhabited(halves, ())  # the declared keys may be thousands
            if inhabited is None:
                return None
            kinds = inhabited
        undeclared = self._inhabited(kinds, declared)
        if undeclared is None:
            return None
        return [(keys, _value_under(keys, branch)) for keys in undeclared]

    def _inhabited(self, kinds: Sequence[Keys], declared: Sequence[str]) -> list[Keys] | None:
        """The kinds that some undeclared key is of. None if a grammar cannot hold them."""
        verdicts = [self._verdict(keys, declared) for keys in kinds]
        kinds = [keys for keys, seen in zip(kinds, verdicts, strict=True) if seen != "empty"]
        return None if "fails" in verdicts or len(kinds) > _MOST_KINDS_OF_KEYS else kinds

    def _verdict(self, keys: Keys, declared: Sequence[str]) -> str:
        if keys == Keys():
            return "works"
        return self.scalars.probe(f'start: KEY\nKEY: "\\"" {keys_terminal(keys, declared)} "\\""')


def _without_contrived(branches: Sequence[Branch]) -> Sequence[Branch]:
    """Drops the cases of a `oneOf` that miss another option only by spoiling one of its keys."""
    natural = [
        branch
        for branch in branches
        if not isinstance(branch, Object)
        or all(loss.keyword != "oneOf" for loss in branch.invented_keys.values())
    ]
    return natural if any(isinstance(branch, Object) for branch in natural) else branches


def _split(keys: Keys, pattern: str) -> tuple[Keys, Keys]:
    matching = replace(keys.text, patterns=joined(keys.text.patterns, [pattern]))
    return replace(keys, text=matching), replace(keys, unlike=(*keys.unlike, pattern))


def _value_under(keys: Keys, branch: Object) -> Conjunction:
    demands = []
    for rule in branch.rules:
        matched = [node for pattern, node in rule.by_pattern if pattern not in keys.unlike]
        demands.append(matched or rule.otherwise)
    return joined(*demands)
