"""Why a picture cannot be shown to a model."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Fault:
    """Its words hold nothing of the picture's data."""

    problem: str  # it follows "this picture"; those with the same one share a warning
    remedy: str
    code: str = "invalid_image"


class PictureError(Exception):
    def __init__(self, fault: Fault) -> None:
        super().__init__(f"The picture {fault.problem}.")
        self.fault = fault


_SEND_INLINE = (
    "Send the file's bytes in base64: as a data URL (data:image/png;base64,...), as a source of "
    "the type base64 in Anthropic's messages, or bare in Ollama's images"
)
NOT_INLINE = Fault("is not inline, and the server reads no URL, path or file id", _SEND_INLINE)
NO_DATA = Fault("has no data: a file id is never read, and the store may drop data", _SEND_INLINE)
EMPTY = Fault("is empty", _SEND_INLINE)
BAD_BASE64 = Fault("is not valid base64", "Encode the whole file again")
UNKNOWN_FORMAT = Fault("is not a PNG, JPEG, WebP or GIF file", "Convert it to one of those")
DAMAGED = Fault("is damaged or cut off", "Send the whole file, or save it again")


def over_limit(limit: int, unit: str, flag: str, remedy: str) -> Fault:
    problem = f"is over the limit of {limit:d} {unit}, which {flag} sets"
    return Fault(problem, remedy, "limit_exceeded")
