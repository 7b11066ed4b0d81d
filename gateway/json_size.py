"""How deep and how long parsed JSON is, found without recursion and without writing it out."""

from collections.abc import Iterable, Iterator, Mapping

Container = Mapping[str, object] | list[object]

_CONTAINERS = (dict, list)  # `dict | list` would be built anew for each of a million items


def json_depth(content: Mapping[str, object]) -> int:
    return sum(1 for _ in _levels(content))


def least_json_length(value: object) -> int:
    """The characters of its strings and keys, and one for each other value."""
    length = 0
    for level in _levels([value]):
        for container in level:
            if not isinstance(container, list):
                length += sum(map(len, container))
            length += sum(len(each) if isinstance(each, str) else 1 for each in _items(container))
    return length


def _levels(content: Container) -> Iterator[list[Container]]:
    level = [content]
    while level:
        yield level
        level = [
            item
            for container in level
            for item in _items(container)
            if isinstance(item, _CONTAINERS)
        ]


def _items(container: Container) -> Iterable[object]:
    if isinstance(container, list):
        return container
    return container.values()
