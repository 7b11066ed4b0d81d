"""A zip archive within limits, which are measured by unpacking and not read from its headers."""

import shutil
import zipfile
import zlib
from collections.abc import Mapping
from io import BytesIO

from gateway.errors import quoted
from gateway.translation.documents.segments import DocumentError

MAX_MEMBERS = 5_000
MAX_UNPACKED_MB = 200
_CHUNK = 2**20
_OLE_SIGNATURE = bytes.fromhex("d0cf11e0a1b11ae1")
_ENCRYPTED = "The file is encrypted. Remove its password in Word, and save it again."
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, ValueError)


class Archive:
    def __init__(self, source: bytes) -> None:
        _check_signature(source)
        self._source = source
        try:
            self._zip = zipfile.ZipFile(BytesIO(source))
        except _ZIP_ERRORS as error:
            problem = "The .docx is truncated or damaged: its zip directory cannot be read."
            raise DocumentError(problem) from error
        members = self._zip.infolist()
        if len(members) > MAX_MEMBERS:
            raise DocumentError(f"The .docx has over {MAX_MEMBERS} members, which is the limit.")
        # By name in lower case, since the names of parts are not case-sensitive.
        self.sizes: dict[str, int] = {}
        self._members: dict[str, zipfile.ZipInfo] = {}
        room = MAX_UNPACKED_MB * 2**20
        for member in members:
            name = _part_name(member)
            if name in self._members:
                raise DocumentError(f"The .docx has two members named {quoted(member.filename)}.")
            self._members[name] = member
            self.sizes[name] = self._measure(member, room)
            room -= self.sizes[name]

    def read(self, name: str, size: int | None = None) -> bytes:
        # Given no size, zipfile would inflate all that is there before it cuts it.
        with self._zip.open(self._members[name]) as file:
            return file.read(self.sizes[name] if size is None else size)

    def with_replaced(self, contents: Mapping[str, bytes]) -> bytes:
        if not contents:
            return self._source
        result = BytesIO()
        with zipfile.ZipFile(result, "w") as archive:
            archive.comment = self._zip.comment
            for name, member in self._members.items():
                header = zipfile.ZipInfo(member.filename, member.date_time)
                header.compress_type = member.compress_type
                header.create_system = member.create_system
                header.external_attr = member.external_attr
                content = BytesIO(contents[name]) if name in contents else self._zip.open(member)
                with content, archive.open(header, "w") as file:
                    shutil.copyfileobj(content, file)
        return result.getvalue()

    def _measure(self, member: zipfile.ZipInfo, room: int) -> int:
        name = quoted(member.filename)
        if member.flag_bits & 1:
            raise DocumentError(_ENCRYPTED)
        # Word reads no others, and zipfile cannot bound what they unpack to.
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise DocumentError(f"In the .docx, {name} is compressed by a method that Word lacks.")
        size = 0
        try:
            with self._zip.open(member) as file:
                while max(size, member.file_size) <= room and (chunk := file.read(_CHUNK)):
                    size += len(chunk)
        except (*_ZIP_ERRORS, OverflowError) as error:
            raise DocumentError(f"The .docx is damaged: {name} cannot be unpacked.") from error
        if max(size, member.file_size) > room:
            problem = f"The .docx unpacks to over {MAX_UNPACKED_MB} MB, which is the limit."
            raise DocumentError(problem)
        return size


def _part_name(member: zipfile.ZipInfo) -> str:
    return member.filename.replace("\\", "/").lower()


def _check_signature(source: bytes) -> None:
    if source.startswith(b"PK"):
        return
    if not source:
        raise DocumentError("The .docx is empty.")
    if source.startswith(b"{\\rtf"):
        raise DocumentError("This is an RTF file. Save it as .docx.")
    if not source.startswith(_OLE_SIGNATURE):
        raise DocumentError("This is not a .docx: it is not a zip archive.")
    if "EncryptedPackage".encode("utf-16-le") in source:
        raise DocumentError(_ENCRYPTED)
    raise DocumentError("This is an old binary Office file, such as a .doc. Save it as .docx.")
