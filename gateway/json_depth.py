"""How deeply parsed JSON is nested, found without recursion."""

from collections.abc import Iterable, Mapping


def json_depth(content: Mapping[str, object]) -> int:
    depth = 0
    level: list[Mapping[str, object] | list[object]] = [content]
    while level:
        depth += 1
        level = [
            child
            for container in level
            for child in _children(container)
            if isinstance(child, dict | list)
        ]
    return depth


def _children(container: Mapping[str, object] | list[object]) -> Iterable[object]:
    if isinstance(container, list):
        return container
    return container.values()
