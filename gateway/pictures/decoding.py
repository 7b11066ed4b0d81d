"""A PNG, JPEG, WebP or GIF file as it is meant to be seen: upright, in RGB, and over white.

The file's own bytes say what it is. Importing this module imports Pillow.
"""

import struct
from collections.abc import Callable
from io import BytesIO
from typing import TypeVar

import numpy as np
from PIL import ExifTags, Image
from PIL.GifImagePlugin import GifImageFile
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile
from PIL.WebPImagePlugin import WebPImageFile

from gateway.pictures import png_chunks
from gateway.pictures.fault import DAMAGED, EMPTY, UNKNOWN_FORMAT, Fault, PictureError, over_limit

# As in JPEG and GIF. Scaling takes time and memory by a side's length, however thin the picture.
MAX_SIDE = 65_535
# What undoes each of EXIF's orientations.
_TRANSPOSES = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_SIDEWAYS = (5, 6, 7, 8)

Result = TypeVar("Result")


def decode(file: bytes, max_pixels: int) -> Image.Image:
    return _read(file, max_pixels, _upright)


def examine(file: bytes, max_pixels: int) -> tuple[tuple[int, int], bool]:
    """The size that `decode` gives, and whether more frames follow. It raises if `decode` would."""
    return _read(file, max_pixels, _examined)


def _upright(picture: Image.Image) -> Image.Image:
    pixels = _as_rgb(picture)
    transpose = _TRANSPOSES.get(_orientation(picture))
    return pixels if transpose is None else pixels.transpose(transpose)


def _examined(picture: Image.Image) -> tuple[tuple[int, int], bool]:
    width, height = picture.size
    picture.draft(None, (1, 1))  # all of a JPEG is still read, at an eighth of its size
    _as_rgb(picture.crop((0, 0, 1, 1)))  # all is decoded, and one pixel shows that it converts
    size = (height, width) if _orientation(picture) in _SIDEWAYS else (width, height)
    return size, _is_animated(picture)


def _read(file: bytes, max_pixels: int, use: Callable[[Image.Image], Result]) -> Result:
    """A PNG keeps its metadata if it can, since some editors write the orientation there."""
    try:
        return _read_as_it_is(file, max_pixels, use)
    except PictureError as error:
        if error.fault != DAMAGED or not file.startswith(png_chunks.SIGNATURE):
            raise
    return _read_as_it_is(png_chunks.without_metadata(file), max_pixels, use)


def _read_as_it_is(file: bytes, max_pixels: int, use: Callable[[Image.Image], Result]) -> Result:
    try:
        picture = _read_header(file, max_pixels)
        _check_size(picture.size, max_pixels)
        return use(picture)
    except (PictureError, MemoryError):
        raise
    except Image.DecompressionBombError:
        fault = Fault("has too many pixels to decode", "Scale it down", "limit_exceeded")
        raise PictureError(fault) from None
    except Exception:  # Pillow raises many kinds, and their messages may quote the file
        raise PictureError(DAMAGED) from None


def _read_header(file: bytes, max_pixels: int) -> Image.Image:
    """`Image.open` would apply a global limit of its own, and warn of phones' MPO files.

    The readers of animations may fill a canvas as they open, so its size is checked before.
    """
    if file.startswith(png_chunks.SIGNATURE):
        if file[12:16] != b"IHDR":
            raise PictureError(DAMAGED)
        _check_size(struct.unpack_from(">II", file, 16), max_pixels)
        return PngImageFile(BytesIO(file))
    if file.startswith((b"GIF87a", b"GIF89a")):
        _check_size(struct.unpack_from("<HH", file, 6), max_pixels)
        return GifImageFile(BytesIO(file))
    if file.startswith(b"\xff\xd8\xff"):
        return JpegImageFile(BytesIO(file))
    if file.startswith(b"RIFF") and file[8:12] == b"WEBP":
        return WebPImageFile(BytesIO(file))
    raise PictureError(UNKNOWN_FORMAT if file else EMPTY)


def _check_size(size: tuple[int, ...], max_pixels: int) -> None:
    width, height = size
    remedy = f"It is {width} by {height}; scale it down"
    if width * height > max_pixels:
        raise PictureError(over_limit(max_pixels, "pixels", "--max-picture-pixels", remedy))
    if max(size) > MAX_SIDE:
        problem = f"has a side of over {MAX_SIDE} pixels"
        raise PictureError(Fault(problem, remedy, "limit_exceeded"))


def _as_rgb(picture: Image.Image) -> Image.Image:
    picture.load()
    if picture.mode.startswith("I"):
        picture = _with_8_bits(picture)
    if picture.has_transparency_data:
        white = Image.new("RGBA", picture.size, "white")
        picture = Image.alpha_composite(white, picture.convert("RGBA"))
    return picture.convert("RGB")


def _with_8_bits(grey: Image.Image) -> Image.Image:
    """Pillow would clip 16-bit grey at 255, which leaves nearly all of it white."""
    values = np.asarray(grey)
    scaled = (values >> 8).astype(np.uint8)
    if "transparency" in grey.info:
        scaled[values == grey.info["transparency"]] = 255
    return Image.fromarray(scaled)


def _orientation(picture: Image.Image) -> int:
    try:
        return int(picture.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # editors often break the metadata of a sound picture
        return 1


def _is_animated(picture: Image.Image) -> bool:
    try:
        return bool(getattr(picture, "is_animated", False))
    except Exception:  # a GIF's second frame is damaged, and only its first is needed
        return True
