"""WordprocessingML's names, in both its transitional and its strict namespace."""

from lxml import etree

Element = etree._Element

_NAMESPACES = (
    "{http://schemas.openxmlformats.org/wordprocessingml/2006/main",
    "{http://purl.oclc.org/ooxml/wordprocessingml/main",
)


def local_name(element: Element) -> str:
    """Empty for a comment or a processing instruction."""
    return element.tag.rpartition("}")[2] if isinstance(element.tag, str) else ""


def word_name(element: Element) -> str:
    """Empty for an element of any other namespace."""
    namespace, _, name = str(element.tag).rpartition("}")
    return name if namespace in _NAMESPACES else ""


def beside(element: Element, name: str) -> str:
    """The full name, in the namespace of that element."""
    return f"{str(element.tag).rpartition('}')[0]}}}{name}"


def child(element: Element | None, name: str) -> Element | None:
    if element is None:
        return None
    return next(element.iterchildren(beside(element, name)), None)


def value(element: Element | None, attribute: str = "val") -> str:
    return "" if element is None else element.get(beside(element, attribute), "")
