"""A conversation's pictures on their way through a chat template.

Each has a mark in its message's text, so it goes wherever a rewrite takes that text. The template
is given a part in the mark's place, and writes the model's marker for it. In a message whose parts
the template would drop, the mark stays in the text. Last, each mark gives way to its layout's text.
"""

import re
from bisect import bisect_left
from collections.abc import Collection, Iterator, Sequence
from itertools import groupby
from typing import Any, get_args

from backends.protocol import PictureRun, Vision
from gateway.engine.job import Picture
from gateway.errors import RequestError
from gateway.prompt.prompt import MARK, Message, Role, ShownPicture
from gateway.prompt.turns import Turn
from gateway.vocabulary import Vocabulary


def picture_tokens(vision: Vision, vocabulary: Vocabulary) -> list[str]:
    """What only a picture may put into a prompt. Not all tokenizers call these special."""
    written = vision.marker + vision.layout(1024, 1024).text
    around_rows = [token for token in vocabulary.added_ids if token in written]
    return [vision.marker, vision.row_token, *around_rows]


class MarkedPictures:
    def __init__(self, messages: Sequence[Message], vision: Vision | None) -> None:
        self._vision = vision
        self._pictures = {shown.mark: shown for message in messages for shown in message.pictures}
        self._roles = {message.role for message in messages if message.pictures}

    def role_choices(self) -> list[Collection[Role]]:
        """Whose pictures to give as parts, from the least change to the most."""
        if not self._roles:
            return [()]
        if self._roles == {"user"}:
            return [get_args(Role), ()]
        return [get_args(Role), ["user"], ()]

    def marks_in(self, text: str) -> list[str]:
        return [found[0] for found in self._find(text)]

    def as_parts(
        self, turns: Sequence[Turn], roles: Collection[Role]
    ) -> tuple[list[Turn], list[str]]:
        """The turns, and the marks that parts now stand for."""
        rewritten = []
        replaced = []
        for turn in turns:
            if turn["role"] in roles and (marks := self.marks_in(turn["content"] or "")):
                replaced += marks
                turn = turn | {"content": list(self._parts(turn["content"]))}
            rewritten.append(turn)
        return rewritten, replaced

    def with_marks(self, rendered: str, marks: Sequence[str]) -> str | None:
        """Each marker becomes its mark again. None unless the template wrote one for each."""
        if not marks:
            return rendered
        assert self._vision
        first, *others = rendered.split(self._vision.marker)
        if len(others) != len(marks):
            return None
        return first + "".join(mark + text for mark, text in zip(marks, others, strict=True))

    def expanded(self, text: str) -> str:
        if not self._pictures:
            return text
        return MARK.sub(lambda found: self._text_for(found[0]), text)

    def placed(
        self, text: str, ids: Sequence[int], offsets: Sequence[int], vocabulary: Vocabulary
    ) -> list[Picture]:
        """`ids` and `offsets` are those of the text once it is expanded."""
        placed = []
        growth = 0
        for found in self._find(text):
            shown = self._pictures[found[0]]
            start = found.start() + growth
            end = start + len(shown.layout.text)
            growth = end - found.end()
            positions = range(bisect_left(offsets, start), bisect_left(offsets, end))
            runs = self._runs(shown, ids, positions, vocabulary)
            placed.append(Picture(shown.digest, runs, shown.prepare))
        return placed

    def _runs(
        self, shown: ShownPicture, ids: Sequence[int], positions: range, vocabulary: Vocabulary
    ) -> list[PictureRun]:
        vision = self._vision
        assert vision
        row_id = vocabulary.find(vision.row_token)
        runs = []
        for is_row, group in groupby(positions, lambda position: ids[position] == row_id):
            if is_row:
                run = list(group)
                rows = range(run[0], run[-1] + 1)
                runs.append(PictureRun(rows, shown.layout.columns, vision.bidirectional))
        if sum(len(run.positions) for run in runs) != shown.rows:
            raise RequestError(
                f"This model's tokenizer does not have {vision.row_token} as one token, so it "
                "cannot take pictures. Serve it with its own tokenizer.",
                "model",
            )
        return runs

    def _find(self, text: str) -> Iterator[re.Match[str]]:
        """A client's text may have the shape of a mark, but cannot be one of these."""
        if self._pictures:
            yield from (found for found in MARK.finditer(text) if found[0] in self._pictures)

    def _text_for(self, mark: str) -> str:
        return self._pictures[mark].layout.text if mark in self._pictures else mark

    def _parts(self, content: str) -> Iterator[dict[str, Any]]:
        start = 0
        for found in self._find(content):
            if text := content[start : found.start()]:
                yield {"type": "text", "text": text}
            yield {"type": "image"}
            start = found.end()
        if text := content[start:]:
            yield {"type": "text", "text": text}
