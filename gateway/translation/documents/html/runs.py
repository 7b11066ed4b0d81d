"""Groups tokens into runs: text and the inline markup in it, from one block's edge to the next."""

import html
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, groupby, pairwise

from gateway.translation.documents.html.elements import BLOCKS, CONTROLS
from gateway.translation.documents.html.tokens import Kind, Token, Value
from gateway.translation.documents.segments import Anchor, Closing, Kept, Mark, Opening, has_letters

_PICTURES = ("embed", "img", "input", "svg")


@dataclass(frozen=True, slots=True)
class Piece:
    """Tokens in a row that make one text or one mark."""

    start: int
    end: int
    mark: type[Mark] | None
    name: str = ""  # of its first tag
    text: str = ""  # as a reader sees it


@dataclass(frozen=True, slots=True)
class Run:
    """`pieces` is empty for values that stand in no sentence."""

    pieces: Sequence[Piece]
    values: Sequence[Value]


def runs(source: str, tokens: Sequence[Token]) -> Iterator[Run]:
    """In the order of the source."""
    values = [value for token in reversed(tokens) for value in reversed(token.prose_values)]
    for stretch in _between_blocks(source, tokens):
        for pieces in _split_menus(_pieces(source, stretch)):
            if any(has_letters(piece.text) for piece in pieces):
                pieces = _trimmed(pieces)
                yield Run([], _take_before(values, pieces[0].start))
                yield Run(pieces, _take_before(values, pieces[-1].end))
    yield Run([], values[::-1])


def _take_before(values: list[Value], position: int) -> list[Value]:
    taken = []
    while values and values[-1].start < position:
        taken.append(values.pop())
    return taken


def _between_blocks(source: str, tokens: Sequence[Token]) -> Iterator[list[Token]]:
    stretch: list[Token] = []
    tokens = list(_with_hidden_joined(tokens))
    for index, token in enumerate(tokens):
        is_edge = token.kind is Kind.OTHER or token.name in BLOCKS
        if is_edge and not _is_break_in_sentence(source, tokens, index):
            yield stretch
            stretch = []
        else:
            stretch.append(token)
    yield stretch


def _with_hidden_joined(tokens: Sequence[Token]) -> Iterator[Token]:
    """Whole inline elements are a word of their sentence. Other hidden markup ends it."""
    for is_hidden, group in groupby(tokens, lambda token: token.is_hidden):
        if not is_hidden:
            yield from group
            continue
        hidden = list(group)
        first = hidden[0]
        end = hidden[-1].end
        is_whole = all(_is_inside(token, first.start, end) for token in hidden)
        if is_whole and first.kind is Kind.START and first.name not in BLOCKS:
            yield Token(Kind.VALUE, first.start, end, first.name)
        else:
            yield Token(Kind.OTHER, first.start, end)


def _is_inside(token: Token, start: int, end: int) -> bool:
    if token.kind not in (Kind.START, Kind.END) or token.is_empty:
        return True
    return token.partner is not None and start <= token.partner.start < end


def _is_break_in_sentence(source: str, tokens: Sequence[Token], index: int) -> bool:
    """A `<br>` parts the lines of an address or a list, unless the sentence plainly goes on."""
    if tokens[index].name != "br" or not 0 < index < len(tokens) - 1:
        return False
    before = _text(source, tokens[index - 1]).split()
    after = _text(source, tokens[index + 1]).split()
    if len(before) < 2 or not after:
        return False
    is_open = before[-1][-1].isalpha() or before[-1].endswith(",")
    next_word = after[0].rstrip(".,;!?")
    return is_open and next_word.isalpha() and next_word.islower()


def _text(source: str, token: Token) -> str:
    return html.unescape(source[token.start : token.end]) if token.kind is Kind.TEXT else ""


def _pieces(source: str, tokens: Sequence[Token]) -> list[Piece]:
    """A tag whose partner is outside the run, or is missing, is an anchor."""
    pieces: list[Piece] = []
    opened: list[int] = []
    for token in tokens:
        piece = Piece(token.start, token.end, Anchor, token.name)
        is_paired = token.partner and tokens[0].start <= token.partner.start < tokens[-1].end
        if token.kind is Kind.TEXT:
            pieces.append(replace(piece, mark=None, text=_text(source, token)))
        elif token.kind is Kind.VALUE or (token.name in _PICTURES and token.is_empty):
            pieces.append(replace(piece, mark=Kept))
        elif not is_paired:
            pieces.append(piece)
        elif token.kind is Kind.START:
            opened.append(len(pieces))
            pieces.append(replace(piece, mark=Opening))
        else:
            pieces.append(replace(piece, mark=Closing))
            _join_if_wordless(pieces, opened.pop())
    return pieces


def _join_if_wordless(pieces: list[Piece], opening: int) -> None:
    """An icon, a footnote's number or linked code needs one mark, and not two or three."""
    if len(pieces) - opening > 5:
        return
    first, *content, last = pieces[opening:]
    text = "".join(piece.text for piece in content)
    if has_letters(text) or text != text.strip():
        return
    names = {first.name, *(piece.name for piece in content)}
    is_empty = not text and all(piece.mark in (Anchor, Opening, Closing) for piece in content)
    is_anchor = is_empty or names >= {"a", "sup"} or text in ("¶", "#")
    pieces[opening:] = [Piece(first.start, last.end, Anchor if is_anchor else Kept, first.name)]


def _split_menus(pieces: list[Piece]) -> Iterator[list[Piece]]:
    """Elements side by side with no words around them are separate, if they look like labels."""
    depths = list(_depths(pieces))
    words = [index for index, piece in enumerate(pieces) if has_letters(piece.text)]
    if not words:
        return
    outermost = min(depths[index] for index in words)
    start = 0
    for before, after in pairwise(words):
        gap = min(range(before, after), key=depths.__getitem__)
        if depths[gap] < outermost and _are_separate(pieces[before : after + 1]):
            yield pieces[start : gap + 1]
            start = min(range(after - 1, before, -1), key=depths.__getitem__) + 1
    yield pieces[start:]


def _are_separate(pieces: Sequence[Piece]) -> bool:
    """Of the first and the last, which are texts."""
    closed = {piece.name for piece in pieces if piece.mark is Closing}
    opened = {piece.name for piece in pieces if piece.mark is Opening}
    if closed & CONTROLS and opened & CONTROLS:
        return True
    is_layout = any(name == "span" or "-" in name for name in closed | opened)
    return is_layout and pieces[-1].text[0].isupper() and not pieces[0].text[-1].isspace()


def _depths(pieces: Iterable[Piece]) -> Iterator[int]:
    """After each piece."""
    return accumulate((piece.mark is Opening) - (piece.mark is Closing) for piece in pieces)


def _trimmed(pieces: Sequence[Piece]) -> list[Piece]:
    """From its first word to its last, and further only as far as its pairs reach."""
    content = [index for index, piece in enumerate(pieces) if _is_content(piece)]
    first = content[0]
    last = content[-1]
    partners: dict[int, int] = {}
    opened: list[int] = []
    for index, piece in enumerate(pieces):
        if piece.mark is Opening:
            opened.append(index)
        elif piece.mark is Closing and opened:
            partners[index] = opened.pop()
            partners[partners[index]] = index
    reach = [partners.get(index, index) for index in range(first, last + 1)]
    trimmed = []
    for index in range(min(first, *reach), max(last, *reach) + 1):
        piece = pieces[index]
        is_lone = piece.mark in (Opening, Closing) and index not in partners
        trimmed.append(replace(piece, mark=Anchor) if is_lone else piece)
    return trimmed


def _is_content(piece: Piece) -> bool:
    return bool(piece.text.strip()) or (piece.mark is Kept and piece.name not in _PICTURES)
