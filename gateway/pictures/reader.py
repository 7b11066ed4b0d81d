"""Checks pictures against the limits, and decodes them. Any thread may call it.

Only decoding shows that a file is whole, and a client sends all of its pictures again at every
turn. So what a check found is kept, by a hash of the data. No pixels are kept.
"""

import hashlib
import threading
from collections import OrderedDict
from dataclasses import dataclass
from typing import TYPE_CHECKING

from gateway.pictures.fault import Fault, PictureError
from gateway.pictures.inline_data import file_in
from gateway.settings import Limits

if TYPE_CHECKING:
    from PIL.Image import Image

KEPT_CHECKS = 4096
DECODES_AT_ONCE = 2  # a file of a few kilobytes can have a gigabyte of pixels


@dataclass(frozen=True)
class PictureFacts:
    digest: bytes  # of the file
    size: tuple[int, int]  # its width and height, once it is upright
    is_animated: bool


class PictureReader:
    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self._checks: OrderedDict[tuple[str, bytes], PictureFacts | Fault] = OrderedDict()
        self._lock = threading.Lock()
        self._decodes = threading.Semaphore(DECODES_AT_ONCE)

    def check(self, data: str, tenant: str) -> PictureFacts | Fault:
        """Checks are private to a tenant, since a quick one shows that the picture came before."""
        key = (tenant, hashlib.sha256(data.encode()).digest())
        with self._lock:
            if key in self._checks:
                self._checks.move_to_end(key)
                return self._checks[key]
        found = self._examine(data)
        with self._lock:
            self._checks[key] = found
            if len(self._checks) > KEPT_CHECKS:
                self._checks.popitem(last=False)
        return found

    def decode(self, data: str) -> "Image":
        """For data that has passed its check."""
        from gateway.pictures.decoding import decode

        file = file_in(data, self.limits.max_picture_size)
        with self._decodes:
            return decode(file, self.limits.max_picture_pixels)

    def _examine(self, data: str) -> PictureFacts | Fault:
        from gateway.pictures.decoding import examine

        try:
            file = file_in(data, self.limits.max_picture_size)
            with self._decodes:
                size, is_animated = examine(file, self.limits.max_picture_pixels)
        except PictureError as error:
            return error.fault
        return PictureFacts(hashlib.sha256(file).digest(), size, is_animated)
