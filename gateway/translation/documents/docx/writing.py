"""Builds a paragraph's XML again from its atoms. Only runs and their text are new elements."""

import re
from collections.abc import Iterator, Sequence
from copy import deepcopy
from itertools import groupby

from lxml import etree

from gateway.translation.documents.docx.names import Element, beside, child, word_name
from gateway.translation.documents.docx.paragraphs import PROPERTIES
from gateway.translation.documents.docx.pieces import (
    HYPHENS,
    Atom,
    Enter,
    Leaf,
    Leave,
    Paragraph,
    Text,
)
from gateway.translation.documents.segments import Inline, merged

_FORBIDDEN = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_FORBIDDEN_WARNING = "The translation had characters that XML forbids, which were left out."
_HYPHEN_NAMES = {character: name for name, character in HYPHENS.items()}
_HYPHEN = re.compile(f"([{''.join(_HYPHEN_NAMES)}])")
_XML_SPACE = "{http://www.w3.org/XML/1998/namespace}space"


def without_forbidden(translation: Sequence[Inline], warnings: list[str]) -> list[Inline]:
    allowed = merged(
        _FORBIDDEN.sub("", inline) if isinstance(inline, str) else inline for inline in translation
    )
    if allowed != merged(translation) and _FORBIDDEN_WARNING not in warnings:
        warnings.append(_FORBIDDEN_WARNING)
    return allowed


def rebuild(paragraph: Paragraph) -> None:
    parents = [paragraph.element]
    old = _content(paragraph.element)
    for run, group in groupby(_atoms(paragraph), _run_of):
        if run is not None:
            _append_run(parents[-1], run, list(group))
            continue
        for atom in group:
            if isinstance(atom, Leave):
                parents.pop()
            elif isinstance(atom, Leaf | Enter):
                parents[-1].append(atom.element)
                del old[atom.element]
            if isinstance(atom, Enter):
                parents.append(atom.content)
                old |= _content(atom.content)
    # Only now, since an element that leaves the tree has its namespaces declared anew.
    for element, parent in old.items():
        parent.remove(element)


def _content(parent: Element) -> dict[Element, Element]:
    return {element: parent for element in parent if word_name(element) not in PROPERTIES}


def _atoms(paragraph: Paragraph) -> Iterator[Atom]:
    index = 0
    while index < len(paragraph.pieces):
        unchanged = (index + 1, paragraph.pieces[index].atoms)
        index, atoms = paragraph.replacements.get(index, unchanged)
        yield from atoms


def _run_of(atom: Atom) -> Element | None:
    return atom.run if isinstance(atom, Text | Leaf) else None


def _append_run(parent: Element, model: Element, atoms: Sequence[Atom]) -> None:
    run = etree.SubElement(parent, model.tag, dict(model.items()))
    if (properties := child(model, "rPr")) is not None:
        run.append(deepcopy(properties))
    for is_text, group in groupby(atoms, lambda atom: isinstance(atom, Text)):
        if is_text:
            _append_text(run, "".join(atom.text for atom in group if isinstance(atom, Text)))
        else:
            run.extend([atom.element for atom in group if isinstance(atom, Leaf)])


def _append_text(run: Element, text: str) -> None:
    for part in filter(None, _HYPHEN.split(text)):
        if part in _HYPHEN_NAMES:
            etree.SubElement(run, beside(run, _HYPHEN_NAMES[part]))
        else:
            etree.SubElement(run, beside(run, "t"), {_XML_SPACE: "preserve"}).text = part
