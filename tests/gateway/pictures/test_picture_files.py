"""Files as cameras and editors save them, and base64 as clients write it."""

import base64
import struct
import zlib
from urllib.parse import quote

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageFile, ImageOps

from gateway.pictures import decoding
from gateway.pictures.fault import BAD_BASE64, DAMAGED, NOT_INLINE, UNKNOWN_FORMAT
from gateway.pictures.reader import PictureReader
from gateway.settings import Limits
from tests.support.scripted_vision import data_url, in_base64, noise, png, saved

FORMATS = ["PNG", "JPEG", "WEBP", "GIF"]
RED = (255, 0, 0)
WHITE = (255, 255, 255)


def check(data, **limits):
    return PictureReader(Limits(**limits)).check(data, "")


def decoded(file):
    """Whatever it is, it is labelled as a PNG."""
    picture = PictureReader(Limits()).decode(data_url(file))
    assert picture.mode == "RGB"
    assert check(data_url(file)).size == picture.size
    return picture


def flat(mode, value):
    return Image.new(mode, (24, 16), value)


def palette():
    picture = flat("P", 1)
    picture.putpalette([0, 0, 255, *RED])
    return picture


def frames(file_format, **options):
    second = flat("RGB", "blue")
    return saved(flat("RGB", RED), file_format, save_all=True, append_images=[second], **options)


def chunk(kind, data):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def with_chunk(file, extra, before=b"IDAT"):
    at = file.index(before) - 4
    return file[:at] + extra + file[at:]


COLOURS = {
    **{name: (saved(flat("RGB", RED), name), RED) for name in FORMATS},
    "progressive": (saved(flat("RGB", RED), "JPEG", progressive=True), RED),
    "CMYK": (saved(flat("CMYK", (0, 255, 255, 0)), "JPEG"), RED),
    "MPO": (frames("MPO"), RED),
    "grey": (saved(flat("L", 90), "JPEG"), (90, 90, 90)),
    "1 bit": (saved(flat("1", 1)), WHITE),
    "16 bits": (saved(flat("I;16", 90 * 257)), (90, 90, 90)),
    "clear in 16 bits": (saved(flat("I;16", 999), transparency=999), WHITE),
    "palette": (saved(palette()), RED),
    "clear palette": (saved(palette(), transparency=1), WHITE),
    "half clear palette": (saved(palette(), transparency=b"\xff\x80"), (255, 127, 127)),
    "clear GIF": (saved(palette(), "GIF", transparency=1), WHITE),
    "clear colour": (saved(flat("RGB", RED), transparency=RED), WHITE),
    "alpha": (saved(flat("RGBA", (0, 0, 0, 128))), (127, 127, 127)),
    "grey and alpha": (saved(flat("LA", (0, 0))), WHITE),
    "clear WebP": (saved(flat("RGBA", (0, 0, 0, 0)), "WEBP"), WHITE),
    "broken EXIF": (saved(flat("RGB", RED), "JPEG", exif=b"Exif\0\0nonsense"), RED),
    "a video after it": (saved(flat("RGB", RED), "JPEG") + b"ftypmp42" * 99, RED),
}


@pytest.mark.parametrize("name", COLOURS)
def test_a_picture_has_the_colour_that_a_viewer_shows(name):
    file, colour = COLOURS[name]
    np.testing.assert_allclose(decoded(file).getpixel((5, 5)), colour, atol=2)
    assert not check(data_url(file)).is_animated


@pytest.mark.parametrize("file_format", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize("orientation", range(9))
def test_a_picture_is_turned_upright(file_format, orientation, tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    path = tmp_path / "photo"
    noise(24, 16).save(path, file_format, exif=exif)
    with Image.open(path) as photo:
        upright = ImageOps.exif_transpose(photo)
    assert upright.size == ((16, 24) if orientation > 4 else (24, 16))
    np.testing.assert_array_equal(decoded(path.read_bytes()), upright)


ODD_METADATA = {
    "a long history": chunk(b"zTXt", b"XML:com.adobe.xmp\0\0" + zlib.compress(bytes(2**21))),
    "a large profile": chunk(b"iCCP", b"printer\0\0" + zlib.compress(bytes(2**21))),
    "a wrong checksum": chunk(b"tEXt", b"Author\0Ann").replace(b"Ann", b"Bob"),
    "a short resolution": chunk(b"pHYs", bytes(8)),
}


@pytest.mark.parametrize("before", [b"IDAT", b"IEND"])
@pytest.mark.parametrize("name", ODD_METADATA)
def test_a_png_is_shown_whatever_its_metadata(name, before):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    file = saved(palette(), transparency=b"\xff\x80", exif=exif)
    assert decoded(with_chunk(file, ODD_METADATA[name], before)) == decoded(file)


def test_a_png_that_begins_with_another_chunk_is_not_called_too_large():
    from_xcode = with_chunk(png(), chunk(b"CgBI", b"\x50\x00\x20\x06"), b"IHDR")
    assert check(data_url(from_xcode)) == DAMAGED


@pytest.mark.parametrize("file_format", ["GIF", "PNG", "WEBP"])
def test_an_animation_is_its_first_frame(file_format):
    file = frames(file_format, lossless=True)
    assert decoded(file).getpixel((5, 5)) == RED
    assert check(data_url(file)).is_animated


FILE = saved(noise(9, 9))
FILE += b"\0" * ((1 - len(FILE)) % 3)  # so that its base64 has padding


@pytest.mark.parametrize(
    "data",
    [
        in_base64(FILE),
        in_base64(FILE).rstrip("="),
        base64.encodebytes(FILE).decode().replace("\n", "\r\n"),
        base64.urlsafe_b64encode(FILE).decode(),
        f" DATA:application/octet-stream;charset=utf-8;BASE64, {in_base64(FILE)}\n",
        f"data:image/jpeg;base64,{data_url(FILE)}",
        f"data:;base64,{quote(in_base64(FILE), safe='')}",
        f"data:image/png,{quote(FILE)}",
        f"data:image/png,{in_base64(FILE)}",
    ],
    ids=range(9),
)
def test_every_spelling_of_a_file_is_that_file(data):
    assert check(data).digest == check(data_url(FILE)).digest


def test_a_jpeg_in_bare_base64_is_not_taken_for_a_path():
    assert check(in_base64(saved(noise(9, 9), "JPEG"))).size == (9, 9)


def test_a_path_is_not_read(tmp_path):
    path = tmp_path / "red.png"
    path.write_bytes(png())
    for data in (str(path), path.as_uri(), "file-abc123", "/uploads/cat", "~/cat"):
        assert check(data) == NOT_INLINE


@pytest.mark.parametrize("data", ["data:image/png;base64,", "data:image/png,", " \n"])
def test_an_empty_file_is_called_empty(data):
    assert check(data).problem == "is empty"


@pytest.mark.parametrize("file_format", ["BMP", "TIFF", "EPS", "ICO"])
def test_no_other_format_is_opened(file_format):
    assert check(data_url(saved(noise(16, 16), file_format))) == UNKNOWN_FORMAT


@pytest.mark.parametrize("file_format", FORMATS)
def test_a_file_that_is_cut_off_is_damaged(file_format):
    file = saved(noise(64, 64), file_format)
    for length in (14, len(file) * 2 // 3):
        assert check(data_url(file[:length])) == DAMAGED


@pytest.mark.parametrize("data", ["iVBO*w0K", "iVBORé", "iVBOR", "iV==BO"])
def test_faulty_base64_is_not_guessed_at(data):
    assert check(data) == BAD_BASE64


@pytest.mark.parametrize("file_format", FORMATS)
def test_the_limits_are_checked_before_any_pixel_is_decoded(file_format, monkeypatch):
    file = saved(noise(10, 10), file_format)
    assert check(data_url(file), max_picture_pixels=100, max_picture_size=len(file)).size
    monkeypatch.delattr(ImageFile.ImageFile, "load")
    assert "--max-picture-pixels" in check(data_url(file), max_picture_pixels=99).problem
    assert "--max-picture-size" in check(data_url(file), max_picture_size=len(file) - 1).problem


def test_a_small_file_that_states_a_huge_size_meets_our_limit_and_not_pillows():
    header = chunk(b"IHDR", struct.pack(">II", 60_000, 60_000) + png()[24:29])
    file = png()[:8] + header + png()[33:]
    assert "60000 by 60000" in check(data_url(file)).remedy


@pytest.mark.parametrize("size", [(65_536, 1), (1, 65_536)])
def test_a_strip_of_few_pixels_may_still_be_too_long(size):
    assert check(data_url(saved(Image.new("1", size)))).code == "limit_exceeded"
    assert check(data_url(saved(Image.new("1", [min(side, 65_535) for side in size])))).size


def test_a_check_converts_no_more_than_a_pixel(monkeypatch):
    file = saved(flat("RGBA", (0, 0, 0, 128)))
    sizes = set()
    convert = Image.Image.convert
    monkeypatch.setattr(
        Image.Image, "convert", lambda self, mode: sizes.add(self.size) or convert(self, mode)
    )
    assert check(data_url(file)).size == (24, 16)
    assert sizes == {(1, 1)}


def test_a_picture_is_examined_once_for_each_key(monkeypatch):
    examined = []
    examine = decoding.examine
    monkeypatch.setattr(decoding, "examine", lambda *given: examined.append(1) or examine(*given))
    monkeypatch.setattr("gateway.pictures.reader.KEPT_CHECKS", 2)
    reader = PictureReader(Limits())
    counts = []
    for tenant in "aababcb":
        reader.check(data_url(png()), tenant)
        counts.append(len(examined))
    assert counts == [1, 1, 2, 2, 2, 3, 3]
    reader.check(data_url(png()), "a")  # the least recently used has made room
    assert len(examined) == 4
