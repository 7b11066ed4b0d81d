"""The form in which the page gets a reply. It makes a DOM node of each, and text of a string."""

from typing import TypedDict


class Element(TypedDict):
    tag: str
    attributes: dict[str, str]
    children: list["Node"]


Node = Element | str


def element(tag: str, children: list[Node], attributes: dict[str, str] | None = None) -> Element:
    return {"tag": tag, "attributes": attributes or {}, "children": children}
