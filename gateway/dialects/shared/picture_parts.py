"""Where the APIs, and the clients that move between them, keep a picture's data in a part."""

from dataclasses import replace

from gateway.dialects.shared.schema import JsonObject
from gateway.pictures.inline_data import looks_like_picture
from gateway.prompt.prompt import Attachment, PictureSource

# Each holds the data, or an object that has one of these in turn.
DATA_KEYS = ("image_url", "source", "resource", "image", "data", "base64", "blob", "url")


def picture_in(part: JsonObject, param: str) -> Attachment:
    source = PictureSource(data_in(part))
    match part:
        case {"image_url": {"detail": detail}} if detail:
            source = replace(source, detail=str(detail))
        case {"detail": detail} if detail:
            source = replace(source, detail=str(detail))
    match part:
        case {"transformations": {"oversized_image": "error"}}:
            source = replace(source, may_shrink=False)
    return Attachment("picture", param, source=source)


def file_attachment(data: str, param: str, name: str = "", media_type: str = "") -> Attachment:
    """A model that can see is shown a file that is a picture."""
    source = PictureSource(data) if looks_like_picture(data, media_type) else None
    return Attachment("file", param, name, source)


def data_in(part: object) -> str:
    """Empty if it has none, as when it names a file by its id."""
    if isinstance(part, str):
        return part
    if not isinstance(part, dict):
        return ""
    return next(filter(None, (data_in(part.get(key)) for key in DATA_KEYS)), "")
