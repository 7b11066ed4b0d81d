"""Finds what a `$ref` points to within its own schema. Nothing is ever fetched."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any
from urllib.parse import unquote, urljoin

Schema = Mapping[str, Any]
Path = tuple[str, ...]  # the keys and indices that lead from the root

DATA_KEYWORDS = {"const", "enum", "default", "examples"}  # these hold no schema
NAME_KEYWORDS = {  # these hold schemas under names, which are no keywords
    *("properties", "patternProperties", "dependencies", "dependentSchemas"),
    *("$defs", "definitions"),
}
_NO_ADDRESS = "https://schema.invalid/"  # for a root with no `$id`, so that relative ones join


class References:
    def __init__(self, root: Any) -> None:
        self._root = root

    def resolve(self, reference: str, origin: Path) -> tuple[Path, Any] | None:
        """The place and the schema that a reference at `origin` means, if there is one."""
        relative, _, fragment = reference.partition("#")
        address = _joined(self._address_at(origin), relative)
        if fragment and not unquote(fragment).startswith("/"):
            path = self._named.get(f"{address}#{fragment}")
            return None if path is None else self._follow(path, "")

        starts = [self._named[address]] if address in self._named else []
        if not relative:  # many schemas have inner ids, and still point from the root
            starts.append(())
        for start in starts:
            for pointer in (unquote(fragment), fragment):
                if found := self._follow(start, pointer):
                    return found
        return None

    def is_ambiguous(self, dynamic_reference: str) -> bool:
        """Whether several places have its anchor, so that the way to it decides among them."""
        name = dynamic_reference.partition("#")[2]
        keyword, anchor = ("$dynamicAnchor", name) if name else ("$recursiveAnchor", True)
        return self._dynamic_anchors.count((keyword, anchor)) > 1

    @cached_property
    def _dynamic_anchors(self) -> list[tuple[str, Any]]:
        return [
            (keyword, schema[keyword])
            for _, schema, _ in subschemas(self._root)
            for keyword in ("$dynamicAnchor", "$recursiveAnchor")
            if keyword in schema
        ]

    @cached_property
    def _named(self) -> dict[str, Path]:
        """The places that have an address or an anchor."""
        named: dict[str, Path] = {}
        for path, schema, address in subschemas(self._root):
            named.setdefault(address, path)
            anchors = [schema.get("$anchor"), schema.get("$dynamicAnchor")]
            for anchor in [*anchors, _identifier(schema).partition("#")[2]]:
                if anchor and isinstance(anchor, str):
                    named.setdefault(f"{address}#{anchor}", path)
        return named

    def _address_at(self, path: Path) -> str:
        node = self._root
        address = _own_address(node, _NO_ADDRESS)
        for step in path:
            node = _child(node, step)
            address = _own_address(node, address)
        return address

    def _follow(self, start: Path, pointer: str) -> tuple[Path, Any] | None:
        steps = [step.replace("~1", "/").replace("~0", "~") for step in pointer.split("/")[1:]]
        path = (*start, *steps)
        node = self._root
        for step in path:
            node = _child(node, step)
        return (path, node) if isinstance(node, Mapping | bool) else None


def pointer_to(path: Path) -> str:
    return "/".join(["#", *(step.replace("~", "~0").replace("/", "~1") for step in path)])


def subschemas(
    node: Any, path: Path = (), address: str = _NO_ADDRESS
) -> Iterator[tuple[Path, Schema, str]]:
    """Each with its place and address. Unknown keys, such as `components`, are searched too."""
    if isinstance(node, list):
        for index, item in enumerate(node):
            yield from subschemas(item, (*path, str(index)), address)
    if not isinstance(node, Mapping):
        return
    address = _own_address(node, address)
    yield path, node, address
    for key, value in node.items():
        if key in NAME_KEYWORDS and isinstance(value, Mapping):
            for name, item in value.items():
                yield from subschemas(item, (*path, key, name), address)
        elif key not in DATA_KEYWORDS:
            yield from subschemas(value, (*path, key), address)


def _child(node: Any, step: str) -> Any:
    if isinstance(node, Mapping):
        return node.get(step)
    is_index = step.isascii() and step.isdigit() and len(step) < 10
    if isinstance(node, list) and is_index and int(step) < len(node):
        return node[int(step)]
    return None


def _identifier(node: Any) -> str:
    given = node.get("$id", node.get("id")) if isinstance(node, Mapping) else None
    return given if isinstance(given, str) else ""


def _own_address(node: Any, outer: str) -> str:
    return _joined(outer, _identifier(node).partition("#")[0])


def _joined(address: str, relative: str) -> str:
    try:
        return urljoin(address, relative)
    except ValueError:  # it is no URL, but may still serve as a name
        return relative
