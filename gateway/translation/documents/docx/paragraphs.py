"""Flattens the paragraphs of one story into pieces. A field may run on over several of them."""

from gateway.translation.documents.docx.fields import Field, has_prose_result, kept_result_warnings
from gateway.translation.documents.docx.names import Element, child, local_name, value, word_name
from gateway.translation.documents.docx.pieces import (
    HYPHENS,
    Atom,
    Enter,
    Leaf,
    Leave,
    Paragraph,
    Piece,
    Role,
    Text,
)
from gateway.translation.documents.docx.styles import Styles

PROPERTIES = ("customXmlPr", "fldData", "pPr", "rPr", "smartTagPr")
_CONTAINERS = ("bdo", "customXml", "dir", "hyperlink", "ins", "moveTo", "smartTag")
# Word's notes on spelling and layout, which are not true of the translation.
_STALE = ("lastRenderedPageBreak", "proofErr")
# Any other element is an anchor.
_ROLES = {
    **dict.fromkeys(("br", "cr", "oMathPara", "ptab", "tab"), Role.EDGE),
    **dict.fromkeys(("fldSimple", "oMath", "object", "pgNum", "ruby", "sdt", "sym"), Role.KEPT),
}
_COMPUTED_CONTROLS = ("checkbox", "citation", "date", "equation")


def holds_prose(control: Element, warnings: list[str]) -> bool:
    """Of a content control."""
    properties = child(control, "sdtPr")
    kinds = set() if properties is None else set(map(local_name, properties))
    if not kinds.isdisjoint(_COMPUTED_CONTROLS):
        return False
    if kinds & {"comboBox", "dropDownList"}:
        warnings.append("Drop-down lists are not translated.")
        return False
    if "dataBinding" in kinds and "repeatingSection" not in kinds:
        warnings.append(
            "Content controls that are bound to data, such as a cover page's title, are not"
            " translated, since Word would restore them."
        )
        return False
    return True


class ParagraphReader:
    def __init__(self, styles: Styles, warnings: list[str]) -> None:
        self._styles = styles
        self._warnings = warnings
        self._pieces: list[Piece] = []
        self._fields: list[Field] = []
        self._hiding: Field | None = None  # the outermost open field that is hidden
        self._hidden: list[Atom] = []
        self._hidden_is_whole = True  # it began in this paragraph

    def read(self, paragraph: Element) -> Paragraph:
        self._pieces = []
        self._read_content(paragraph)
        if self._hiding:
            self._hidden_is_whole = False
            self._flush_hidden(self._hiding, Role.EDGE)
        return Paragraph(paragraph, self._pieces)

    def end(self) -> None:
        if self._hiding:
            self._warnings.append("A field is never closed, so what follows it is not translated.")

    def _read_content(self, parent: Element) -> None:
        for element in parent:
            name = word_name(element)
            if name == "r":
                self._read_run(element)
            elif (content := self._prose_content(element)) is not None:
                self._add(Role.OPENING, Enter(element, content), element)
                self._read_content(content)
                self._add(Role.CLOSING, Leave(), element)
            elif name not in PROPERTIES:
                self._add_leaf(Leaf(element))

    def _prose_content(self, element: Element) -> Element | None:
        name = word_name(element)
        if name == "sdt" and holds_prose(element, self._warnings):
            return child(element, "sdtContent")
        if name == "fldSimple":
            instruction = value(element, "instr")
            if has_prose_result(instruction):
                return element
            result = "".join(text.text or "" for text in element.iter("{*}t"))
            self._warnings += kept_result_warnings(instruction, result)
        return element if name in _CONTAINERS else None

    def _read_run(self, run: Element) -> None:
        look = self._styles.look(run)
        for element in run:
            name = word_name(element)
            if name == "t" or name in HYPHENS:
                if text := HYPHENS.get(name) or "".join(element.itertext()):
                    self._add(Role.TEXT, Text(text, run, look))
            elif name == "fldChar":
                self._read_field_character(Leaf(element, run))
            elif name != "rPr":
                if name == "instrText" and self._fields:
                    self._fields[-1].add_instruction(element.text or "")
                self._add_leaf(Leaf(element, run))

    def _read_field_character(self, leaf: Leaf) -> None:
        kind = value(leaf.element, "fldCharType")
        if kind == "begin":
            self._fields.append(Field())
            if not self._hiding:
                self._hiding = self._fields[-1]
                self._hidden_is_whole = True
        if not self._fields:
            self._add(Role.EDGE, leaf)
            return
        field = self._fields.pop() if kind == "end" else self._fields[-1]
        self._add(Role.CLOSING if kind == "end" else Role.EDGE, leaf, field)
        if field is not self._hiding:
            return
        if kind == "end":
            has_result = any(isinstance(atom, Text) for atom in self._hidden)
            self._flush_hidden(field, Role.KEPT if has_result else Role.ANCHOR)
            self._hiding = None
        elif kind == "separate" and has_prose_result(field.instruction):
            self._flush_hidden(field, Role.OPENING)
            self._hiding = None

    def _flush_hidden(self, field: Field, role: Role) -> None:
        result = "".join(atom.text for atom in self._hidden if isinstance(atom, Text))
        self._warnings += kept_result_warnings(field.instruction, result)
        can_move = self._hidden_is_whole and _is_balanced(self._hidden)
        if self._hidden:
            self._pieces.append(Piece(role if can_move else Role.EDGE, self._hidden, field))
        self._hidden = []

    def _add_leaf(self, leaf: Leaf) -> None:
        name = local_name(leaf.element)
        if name == "drawing" and next(leaf.element.iterchildren("{*}inline"), None) is not None:
            self._add(Role.KEPT, leaf)
        elif name not in _STALE:
            self._add(_ROLES.get(name, Role.ANCHOR), leaf)
        is_alternative = name == "AlternateContent" and leaf.element.find("*/{*}r") is not None
        if name == "ruby" or is_alternative:
            self._warnings.append("Text with a phonetic guide or a fallback is not translated.")

    def _add(self, role: Role, atom: Atom, owner: object = None) -> None:
        if self._hiding:
            self._hidden.append(atom)
        else:
            self._pieces.append(Piece(role, [atom], owner))


def _is_balanced(atoms: list[Atom]) -> bool:
    depth = 0
    for atom in atoms:
        depth += isinstance(atom, Enter) - isinstance(atom, Leave)
        if depth < 0:
            return False
    return depth == 0
