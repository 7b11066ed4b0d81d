"""A tool's arguments: its schema, closed to invented keys, as far as a notation can say it."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from gateway.cancellation import CheckWanted, always_wanted
from gateway.reply.constraints import Tool
from gateway.reply.formats import KeyValueFormat
from gateway.reply.lark_strings import can_be_raw, label_key
from gateway.reply.matching import Verdict
from gateway.reply.schemas.branches import Branch, Object, Text, joined
from gateway.reply.schemas.expansion import with_other_keys
from gateway.reply.schemas.losses import Loss
from gateway.reply.schemas.references import pointer_to
from gateway.reply.schemas.shapes import Keys, ObjectShape, Shape, Simplified
from gateway.reply.schemas.simplify import MOST_SIZE, Simplifier

_MOST_SHARING = 8  # options that may each have the keys of the others
_MAY_DECLARE_KEYS = {"$ref", "allOf", "anyOf", "properties", "patternProperties"}


def arguments_shape(
    tool: Tool,
    pairs: KeyValueFormat | None,
    most_size: int = MOST_SIZE,
    check_wanted: CheckWanted = always_wanted,
) -> Simplified:
    simplifier = Simplifier(tool.parameters, most_size, check_wanted)
    root = simplifier.root
    branches = simplifier.expansion.branches((root,))
    objects = [branch for branch in branches if isinstance(branch, Object)]
    if objects:
        branches = _closed(objects, simplifier)
    simplified = simplifier.finish(branches)

    shape = simplified.shape
    if shape.objects:
        shape.branches = [*shape.objects]
    elif pairs:
        loss = root.loss("", "it is no object, and this model writes its arguments by name")
        return simplifier.finish([Object(losses=(loss,))])
    if not pairs:
        return simplified
    losses = _fit_labels(shape.objects, simplifier.scalars.probe)
    if not pairs.quote:
        losses += _fit_bare_strings(shape.objects, pairs)
    return replace(simplified, losses=joined(simplified.losses, losses))


def _closed(objects: Sequence[Object], simplifier: Simplifier) -> list[Branch]:
    """A tool that lists its properties, or says nothing at all, gets no others."""
    root = simplifier.root
    says_nothing = not root.keywords and not root.losses
    if not says_nothing and all(branch.listed is None for branch in objects):
        return list(objects)

    objects = [branch for branch in objects if not branch.invented_keys] or objects
    offered = {}
    if len(objects) <= _MOST_SHARING:
        offered = {key: each.properties[key] for each in objects for key in each.listed or ()}
    closed: list[Branch] = []
    for branch in objects:
        shared = {key: value for key, value in offered.items() if key not in branch.properties}
        properties = {**branch.properties, **shared}
        # Keys may hide in what was loosened.
        has_unknown_keys = any(loss.keyword in _MAY_DECLARE_KEYS for loss in branch.losses)
        if branch.speaks_of_other_keys or has_unknown_keys or branch.least > len(properties):
            closed.append(branch)
            continue
        for key, value in shared.items():
            properties[key] = value + simplifier.expansion.value_of(branch, key)
        listing = replace(branch, properties=properties, listed=tuple(properties))
        closed.append(with_other_keys(listing, (root.child(False),), simplifier.scalars))
    return closed


def _fit_labels(objects: Sequence[ObjectShape], probe: Callable[[str], Verdict]) -> list[Loss]:
    """A label has no room for some characters, which a pattern may ask of undeclared keys."""
    losses = []
    for branch in objects:
        declared = sorted(branch.declared)
        spelt = [
            (keys, shape)
            for keys, shape in branch.others
            if keys == Keys() or probe(f"start: KEY\nKEY: {label_key(keys, declared)}") == "works"
        ]
        if len(spelt) < len(branch.others) and not spelt and branch.least:
            branch.least = 0
            losses.append(Loss("#", "minProperties", "this model cannot write such keys"))
        branch.others = spelt
    return losses


def _fit_bare_strings(objects: Sequence[ObjectShape], pairs: KeyValueFormat) -> list[Loss]:
    losses = []
    tag = pairs.text_end()[1]
    for branch in objects:
        for key, shape in branch.members.items():
            if not all(can_be_raw(each, tag) for each in shape.strings):
                branch.members[key] = Shape([Text(), *shape.non_strings])
                losses.append(Loss(_place_of(key), "", f"this model ends a string at {tag}"))
    if len(objects) == 1 or pairs.typed_labels:
        return losses

    # Only its own text tells the type of a bare value, whichever option the other keys chose.
    reason = "this model's strings have no quotes, so it may take the value of another option"
    for key in joined(*(branch.members for branch in objects)):
        if widened := _widened(shape for each in objects for shape in _shapes_of(each, key)):
            losses.append(Loss(_place_of(key), "", reason))
            for branch in objects:
                if _shapes_of(branch, key):
                    branch.members[key] = widened
                    branch.declared |= {key}
    if widened := _widened(shape for branch in objects for _, shape in branch.others):
        losses.append(Loss("#", "additionalProperties", reason))
        for branch in objects:
            branch.others = [(keys, widened) for keys, _ in branch.others]
    return losses


def _shapes_of(branch: ObjectShape, key: str) -> list[Shape]:
    if key in branch.declared:
        return [branch.members[key]] if key in branch.members else []
    return [shape for _, shape in branch.others]


def _widened(shapes: Iterable[Shape]) -> Shape | None:
    """The union of the shapes, if a string of one could be read as another value of the next."""
    distinct = list(dict.fromkeys(shapes))
    others = joined(*(shape.non_strings for shape in distinct))
    if any(shape.strings and len(shape.non_strings) < len(others) for shape in distinct):
        return Shape(list(joined(*(shape.branches for shape in distinct))))
    return None


def _place_of(key: str) -> str:
    return pointer_to(("properties", key))
