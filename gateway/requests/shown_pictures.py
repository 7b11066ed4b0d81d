"""Which of a conversation's pictures a model is shown, and how. None stays decoded."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

from backends.protocol import Encoding, Floats, Vision
from gateway.cancellation import CheckWanted
from gateway.pictures.fault import Fault, over_limit
from gateway.pictures.reader import PictureFacts, PictureReader
from gateway.prompt.prompt import Attachment, ShownPicture

DETAILS = ("auto", "low", "high", "original")
UNKNOWN_DETAIL = Fault("has an unknown detail", "Use auto, low, high or original", "invalid_value")
IN_REASONING = Fault("is within reasoning", "Send it in a user's message")
# When the oldest picture goes, all that follows it is read again. So they go some at a time.
STEPS_IN_THE_LIMIT = 4


@dataclass(frozen=True)
class Viewer:
    vision: Vision
    reader: PictureReader
    tenant: str
    check_wanted: CheckWanted

    def view(self, pictures: Sequence[Attachment], new: int) -> dict[str, ShownPicture | Fault]:
        """By mark. If there are too many the oldest go, but never the `new` ones at the end."""
        limit = self.reader.limits.max_pictures
        too_many = over_limit(limit, "in a request", "--max-pictures", "Send fewer at a time")
        if new > limit:
            return {picture.mark: too_many for picture in pictures}
        step = max(limit // STEPS_IN_THE_LIMIT, 1)
        excess = max(len(pictures) - limit, 0)
        left_out = min(excess + -excess % step, len(pictures) - new)
        return {
            picture.mark: too_many if index < left_out else self._show(picture)
            for index, picture in enumerate(pictures)
        }

    def _show(self, picture: Attachment) -> ShownPicture | Fault:
        source = picture.source
        if source is None:
            return IN_REASONING
        if source.detail not in DETAILS:
            return UNKNOWN_DETAIL
        self.check_wanted()
        facts = self.reader.check(source.data, self.tenant)
        if isinstance(facts, Fault):
            return facts
        layout = self.vision.layout(*facts.size, low_detail=source.detail == "low")
        if not source.may_shrink and (fault := _shrinks(facts, layout.size)):
            return fault

        def prepare() -> Encoding[Floats]:
            return self.vision.prepare(self.reader.decode(source.data), layout)

        return ShownPicture(
            mark=picture.mark,
            layout=layout,
            rows=layout.text.count(self.vision.row_token),
            digest=hashlib.sha256(facts.digest + repr(layout).encode()).digest(),
            prepare=prepare,
            is_animated=facts.is_animated,
        )


def _shrinks(facts: PictureFacts, scaled: tuple[int, int]) -> Fault | None:
    width, height = facts.size
    if width <= scaled[0] and height <= scaled[1]:
        return None
    return Fault(
        "would be scaled down, which transformations.oversized_image forbids",
        f"It is {width} by {height}, and the model would see {scaled[0]} by {scaled[1]}",
    )
