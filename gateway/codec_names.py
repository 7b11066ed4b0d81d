"""The codec that a client or a file names."""

import codecs
import encodings
import pkgutil
from contextlib import suppress
from encodings.aliases import aliases
from functools import cache

from gateway.errors import quoted

_LONGEST_NAME = 100
_NOT_FOR_FILES = ("idna", "punycode", "unicode-escape", "raw-unicode-escape", "utf-7", "undefined")


def codec_name(name: str) -> str:
    """Raises ValueError. Python remembers each name that it is asked, so it gets only its own."""
    spelling = encodings.normalize_encoding(name[:_LONGEST_NAME].lower()).replace(".", "_")
    if spelling in _known_spellings():
        with suppress(LookupError, ValueError):
            codec = codecs.lookup(_known_spellings()[spelling]).name
            "".encode(codec)  # base64 and its like are codecs too
            if codec not in _NOT_FOR_FILES:
                return codec
    raise ValueError(f"{quoted(name)} is not an encoding, such as utf-8, utf-16 or windows-1252")


@cache
def _known_spellings() -> dict[str, str]:
    modules = [module.name for module in pkgutil.iter_modules(encodings.__path__)]
    return {name.lower().replace(".", "_"): name for name in [*aliases, *modules]}
