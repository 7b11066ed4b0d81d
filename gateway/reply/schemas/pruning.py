"""Removes from shapes what no finite value fits, so that a model is never led into it."""

from collections.abc import Callable

from gateway.reply.schemas.branches import Constants
from gateway.reply.schemas.shapes import ArrayShape, ObjectShape, Shape, ShapeBranch, reachable


def prune(root: Shape, stand_in_for: Callable[[Shape], Shape]) -> None:
    """If nothing fits the root, the innermost values to blame are replaced by their stand-ins."""
    if root not in _possible(root):
        _replace_impossible(root, stand_in_for)
    if root not in _possible(root):
        root.branches = stand_in_for(root).branches

    possible = _possible(root)
    for shape in reachable(root):
        shape.branches = [each for each in shape.branches if _can_be_met(each, possible)]
        for branch in shape.branches:
            _drop_impossible(branch, possible)


def _possible(root: Shape) -> set[Shape]:
    possible: set[Shape] = set()
    unknown = reachable(root)[::-1]
    while True:
        for shape in unknown:
            if any(_can_be_met(branch, possible) for branch in shape.branches):
                possible.add(shape)
        if possible.isdisjoint(unknown):
            return possible
        unknown = [shape for shape in unknown if shape not in possible]


def _can_be_met(branch: ShapeBranch, possible: set[Shape]) -> bool:
    if isinstance(branch, ArrayShape):
        return branch.least <= min(branch.most, _most_items(branch, possible))
    if not isinstance(branch, ObjectShape):
        return True
    allowed = {key for key, shape in branch.members.items() if shape in possible}
    is_open = any(shape in possible for _, shape in branch.others)
    has_enough = is_open or len(allowed - branch.required) >= branch.least
    return branch.required <= allowed and has_enough and branch.least <= branch.most


def _most_items(array: ArrayShape, possible: set[Shape]) -> float:
    for index, shape in enumerate(array.prefix):
        if shape not in possible:
            return index
    if array.rest is None or array.rest not in possible:
        return len(array.prefix)
    if array.is_unique:
        return sum(len(each.values) for each in array.rest.branches if isinstance(each, Constants))
    return array.most


def _drop_impossible(branch: ShapeBranch, possible: set[Shape]) -> None:
    if isinstance(branch, ArrayShape):
        branch.most = min(branch.most, _most_items(branch, possible))
        if branch.most <= len(branch.prefix):
            branch.prefix = branch.prefix[: int(branch.most)]
            branch.rest = None
    elif isinstance(branch, ObjectShape):
        branch.members = {key: shape for key, shape in branch.members.items() if shape in possible}
        branch.others = [(keys, shape) for keys, shape in branch.others if shape in possible]


def _replace_impossible(root: Shape, stand_in_for: Callable[[Shape], Shape]) -> None:
    possible = _possible(root)
    entered = [root]

    def mended(shape: Shape) -> Shape:
        if shape in possible:
            return shape
        if shape.branches and shape not in entered:
            entered.append(shape)
            return shape
        return stand_in_for(shape)

    for shape in entered:
        match shape.branches[:1]:
            case [ObjectShape() as branch]:
                for key in sorted(branch.required):
                    branch.members[key] = mended(branch.members[key])
            case [ArrayShape() as branch]:
                branch.prefix[: branch.least] = map(mended, branch.prefix[: branch.least])
                if branch.rest and branch.least > len(branch.prefix):
                    branch.rest = mended(branch.rest)
