"""Expands references and choices (`allOf`, `anyOf`, `oneOf`, `not`, `if`, ...) into branches.

Where that cannot be done exactly, the branches admit more than the schema, and carry a loss.
"""

import weakref
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from gateway.cancellation import CheckWanted
from gateway.reply.schemas.algebra import Algebra, InexpressibleError
from gateway.reply.schemas.branches import (
    NEVER,
    Array,
    Branch,
    Complement,
    Conjunction,
    Constants,
    KeyRule,
    Object,
    Scalar,
    anything,
    constants,
    joined,
)
from gateway.reply.schemas.keywords import listed_branches, own_branches
from gateway.reply.schemas.losses import TOO_MANY_CASES, Loss
from gateway.reply.schemas.nodes import REFERENCES, Node
from gateway.reply.schemas.scalars import Scalars

_INCLUSIONS = {"allOf", *REFERENCES}
_UNEVALUATED = {"unevaluatedItems", "unevaluatedProperties"}
_CONTEXT_WORK = 200  # such an expansion is not remembered, so it must count
_REASONS = {
    "oneOf": "its options overlap, so more than one may fit",
    "not": "a grammar cannot rule that out",
    "if": "a grammar cannot test the condition",
}


class _CycleError(Exception):
    """A conjunction's branches were asked for while they were being found."""


class Expansion:
    def __init__(self, scalars: Scalars, check_wanted: CheckWanted) -> None:
        self._check_wanted = check_wanted
        self._scalars = scalars
        # With a cycle, all the branches would be left to one long pass of the garbage collector.
        self._algebra = Algebra(scalars, partial(Expansion._is_empty, weakref.proxy(self)))
        self._known: dict[Conjunction, list[Branch]] = {}
        self._pending: set[Conjunction] = set()

    def branches(self, conjunction: Conjunction) -> list[Branch]:
        try:
            return self._branches(conjunction)
        except (_CycleError, RecursionError):
            reason = "its references lead in a circle, or too far"
            losses = [_loss_of(part, reason) for part in conjunction]
            return [branch.losing(*losses) for branch in anything()]

    def value_of(self, branch: Object, key: str) -> Conjunction:
        return self._algebra.value_of(branch, key)

    def _is_empty(self, conjunction: Conjunction) -> bool:
        """False if that cannot be told yet."""
        try:
            return not self._branches(conjunction)
        except _CycleError:
            return False

    def _branches(self, conjunction: Conjunction) -> list[Branch]:
        self._check_wanted()
        conjunction = essential(conjunction)
        if conjunction in self._pending:
            raise _CycleError
        if conjunction not in self._known:
            self._pending.add(conjunction)
            try:
                self._known[conjunction] = self._expand(conjunction)
            finally:
                self._pending.remove(conjunction)
        return self._known[conjunction]

    def _expand(self, conjunction: Conjunction) -> list[Branch]:
        if len(conjunction) == 1 and isinstance(conjunction[0], Node):
            return self._expand_node(conjunction[0])
        if NEVER[0] in conjunction:
            return []
        found = anything()
        # Complements come last, when there is less for them to rule out.
        for part in sorted(conjunction, key=lambda part: isinstance(part, Complement)):
            try:
                if isinstance(part, Node):
                    found = self._algebra.both(found, self._branches((part,)))
                else:
                    found = self._algebra.without(found, self._branches(part.of), part.loss)
            except InexpressibleError:
                found = [branch.losing(_loss_of(part, TOO_MANY_CASES)) for branch in found]
        return found

    def _expand_node(self, node: Node, context: list[Branch] | None = None) -> list[Branch]:
        found = [branch.losing(*node.losses) for branch in own_branches(node, self._scalars)]
        if context is not None:
            found = self._algebra.both(context, found)
        steps = [
            (keyword, value)
            for keyword, whole in node.keywords.items()
            for value in _one_by_one(keyword, whole)
        ]
        # What narrows plainly comes first, so that the others have fewer cases.
        steps.sort(key=lambda step: step[0] in _REASONS or self._needs_context(*step))
        for keyword, value in steps:
            try:
                found = self._apply(found, node, keyword, value)
            except InexpressibleError:
                found = [branch.losing(node.loss(keyword, TOO_MANY_CASES)) for branch in found]
        return [_with_unevaluated(branch, node, self._scalars) for branch in found]

    def _needs_context(self, keyword: str, value: Any) -> bool:
        """Whether it names a schema whose options may overlap less once its siblings apply."""
        if keyword not in _INCLUSIONS or value.keywords.keys() & _UNEVALUATED:
            return False
        branches = self._branches((value,))
        losses = [loss for branch in branches for loss in (*branch.losses, *_at_stake(branch))]
        return any(loss.keyword in _REASONS for loss in losses)

    def _apply(self, found: list[Branch], node: Node, keyword: str, value: Any) -> list[Branch]:
        if self._needs_context(keyword, value):
            self._algebra.spend(_CONTEXT_WORK)
            return self._expand_node(value, found)
        if keyword in _INCLUSIONS:
            return self._narrowed(found, node, keyword, self._branches((value,)))
        match keyword:
            case "enum" | "const":
                values = value if keyword == "enum" else [value]
                return self._algebra.both(found, list(listed_branches(node, values)))
            case "anyOf":
                options = _union(self._branches((option,)) for option in value)
                return self._narrowed(found, node, keyword, options)
            case "oneOf":
                return self._one_of(found, node, value)
            case "not":
                return self._excluding(found, self._branches((value,)), node, keyword)
            case "if" if "then" in node.keywords or "else" in node.keywords:
                return self._conditional(found, node)
            case "dependencies" | "dependentRequired" | "dependentSchemas":
                return self._dependent(found, *value)
        return found

    def _narrowed(
        self, found: list[Branch], node: Node, keyword: str, others: list[Branch]
    ) -> list[Branch]:
        """Keys stay in the order in which the schema writes them."""
        order = list(node.keywords)
        if "properties" in order[order.index(keyword) :]:
            return self._algebra.both(others, found)
        return self._algebra.both(found, others)

    def _excluding(
        self, found: list[Branch], others: list[Branch], node: Node, keyword: str
    ) -> list[Branch]:
        self._check_wanted()
        loss = node.loss(keyword, _REASONS[keyword])
        return self._algebra.without(found, others, loss)

    def _one_of(self, found: list[Branch], node: Node, nodes: Sequence[Node]) -> list[Branch]:
        options = [self._branches((option,)) for option in nodes]
        every = [branch for option in options for branch in option]
        if all(isinstance(branch, Constants) and not branch.losses for branch in every):
            return self._algebra.both(found, _listed_once(options))

        tagged = _with_discriminator(found, node, self._algebra)
        cases = [self._narrowed(tagged, node, "oneOf", option) for option in options]
        if _differ_by_a_tag(cases):  # comparing each with each would take too long
            return _union(cases)
        try:
            return _union(
                self._excluding(case, _all_but(options, index), node, "oneOf")
                for index, case in enumerate(cases)
            )
        except InexpressibleError:
            return [branch.losing(node.loss("oneOf", TOO_MANY_CASES)) for branch in _union(cases)]

    def _conditional(self, found: list[Branch], node: Node) -> list[Branch]:
        def branches_of(keyword: str) -> list[Branch]:
            return self._branches((node.keywords[keyword],) if keyword in node.keywords else ())

        both = self._algebra.both
        condition = branches_of("if")
        met = both(both(found, condition), branches_of("then"))
        unmet = both(self._excluding(found, condition, node, "if"), branches_of("else"))
        return self._algebra.bounded(_union([met, unmet]), len(found))

    def _dependent(self, found: list[Branch], key: str, demand: Node) -> list[Branch]:
        both = self._algebra.both
        absent = _if_an_object(Object(properties={key: NEVER}))
        present = both([Object(properties={key: ()}, required=(key,))], self._branches((demand,)))
        return both(found, [*absent, *present])


def essential(conjunction: Conjunction) -> Conjunction:
    """Without nodes that ask nothing, and with the target of a node that only refers."""
    parts = []
    for part in conjunction:
        if isinstance(part, Node) and part.keywords.keys() == {"$ref"} and not part.losses:
            part = part.keywords["$ref"]
        if isinstance(part, Complement) or part.keywords or part.losses:
            parts.append(part)
    return joined(parts)


def _loss_of(part: Node | Complement, reason: str) -> Loss:
    return part.loss if isinstance(part, Complement) else part.loss("", reason)


def _at_stake(branch: Branch) -> list[Loss]:
    """What may yet be lost, when the values of its keys are expanded."""
    demands = branch.properties.values() if isinstance(branch, Object) else ()
    return [part.loss for demand in demands for part in demand if isinstance(part, Complement)]


def _one_by_one(keyword: str, value: Any) -> Iterable[Any]:
    """The parts of a keyword that hold each for itself, so that one may be given up alone."""
    if keyword == "allOf":
        return list(value)
    if keyword.startswith("dependen"):
        return list(value.items())
    return [value]


def _union(options: Iterable[Sequence[Branch]]) -> list[Branch]:
    """Constants are joined, so that thousands of them make one branch."""
    listed: list[Scalar] = []
    others: list[Branch] = []
    for option in options:
        for branch in option:
            if isinstance(branch, Constants) and not branch.losses:
                listed += branch.values
            else:
                others.append(branch)
    return [*constants(listed), *others]


def _if_an_object(branch: Object) -> list[Branch]:
    return [*(each for each in anything() if not isinstance(each, Object)), branch]


def _differ_by_a_tag(cases: Sequence[list[Branch]]) -> bool:
    """Whether all are objects that need one key, and no two allow it the same constant."""
    every = [branch for case in cases for branch in case]
    objects = [branch for branch in every if isinstance(branch, Object)]
    if not objects or len(objects) < len(every):
        return False
    for key in objects[0].required:
        tags = [_tags(branch, key) for branch in objects]
        values = [value for each in tags for value in each]
        if all(tags) and len(set(values)) == len(values):
            return True
    return False


def _tags(branch: Object, key: str) -> set[Scalar]:
    """The scalars of which a required key must have one. Empty if it has no such list."""
    for part in essential(branch.properties[key]) if key in branch.required else ():
        if isinstance(part, Node) and part.keywords.keys() & {"const", "enum"}:
            values = part.keywords.get("enum", [part.keywords.get("const")])
            if not any(isinstance(value, list | dict) for value in values):
                return set(values)
    return set()


def _all_but(options: Sequence[list[Branch]], index: int) -> list[Branch]:
    return [branch for option in (*options[:index], *options[index + 1 :]) for branch in option]


def _listed_once(options: Sequence[list[Branch]]) -> list[Branch]:
    counts = Counter(
        (branch.type, value)
        for option in options
        for branch in _union([option])
        if isinstance(branch, Constants)
        for value in branch.values
    )
    return [*constants(value for (_, value), count in counts.items() if count == 1)]


def _with_discriminator(found: list[Branch], node: Node, algebra: Algebra) -> list[Branch]:
    """OpenAPI and pydantic need the key that tells the options apart, even if it has a default."""
    match node.schema.get("discriminator"):
        case {"propertyName": str(key)}:
            return algebra.both(found, _if_an_object(Object(required=(key,))))
    return found


def _with_unevaluated(branch: Branch, node: Node, scalars: Scalars) -> Branch:
    keywords = node.keywords
    if isinstance(branch, Array) and "unevaluatedItems" in keywords and not branch.rest:
        return replace(branch, rest=(keywords["unevaluatedItems"],))
    if isinstance(branch, Object) and "unevaluatedProperties" in keywords:
        return with_other_keys(branch, (keywords["unevaluatedProperties"],), scalars)
    return branch


def with_other_keys(branch: Object, demand: Conjunction, scalars: Scalars) -> Object:
    """Gives the demand to the keys that no schema of the branch speaks of."""
    if branch.speaks_of_other_keys:
        return branch
    rule = KeyRule(joined(*(each.by_pattern for each in branch.rules)), demand)
    listed = set(branch.listed or ())
    properties = {
        key: value if key in listed or scalars.by_pattern(rule, key) else value + demand
        for key, value in branch.properties.items()
    }
    return replace(branch, properties=properties, rules=(rule,))
