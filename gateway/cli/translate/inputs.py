"""The files to translate: those that are named, and those in the folders that are named."""

import os
import re
import sys
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from gateway.errors import quoted
from gateway.translation.documents.registry import SUFFIXES, TEXT, Format, format_of_file
from gateway.translation.languages import is_language

# Formats that we lack. Any other unknown ending, such as .log, may be text.
LACKED_SUFFIXES = (
    *(".doc", ".docm", ".dot", ".dotx", ".odt", ".fodt", ".pages", ".rtf", ".wpd"),
    *(".xls", ".xlsx", ".xlsm", ".ods", ".numbers", ".ppt", ".pptx", ".odp"),
    *(".pdf", ".ps", ".epub", ".mobi", ".mo", ".xlf", ".xliff", ".ass", ".ssa", ".ipynb"),
)


@dataclass(frozen=True)
class Input:
    path: Path | None  # None for standard input
    relative: Path  # to the folder that was named; else the file's name

    def __str__(self) -> str:
        return str(self.path or "standard input")

    def read(self) -> bytes:
        if self.path is None:
            return sys.stdin.buffer.read()
        return self.path.read_bytes()

    def format(self) -> Format | None:
        """By its ending. None leaves it to the content. Raises ValueError for one that we lack."""
        suffix = self.relative.suffix.lower()
        if suffix in LACKED_SUFFIXES:
            problem = f"{quoted(suffix)} files cannot be translated"
            raise ValueError(f"{problem}. These can: {', '.join(SUFFIXES)}")
        if suffix not in SUFFIXES:
            return None
        return format_of_file(self.relative.name, "file")


STANDARD_INPUT = Input(None, Path("translation"))


@dataclass(frozen=True)
class FolderSearch:
    """Finds the documents under a folder, and leaves out what an earlier run has written."""

    format: Format | None  # only files of this format are wanted
    labels: Collection[str]  # the target languages, as they stand in the names of outputs
    output: Path | None
    on_skip: Callable[[Path, str], None]
    on_error: Callable[[OSError], None]

    def inputs(self, folder: Path) -> Iterator[Input]:
        for parent, folder_names, file_names in os.walk(folder, onerror=self.on_error):
            folder_names[:] = self._kept(parent, folder_names, self._why_not_folder)
            for name in self._kept(parent, file_names, self._why_not_file):
                path = Path(parent, name)
                yield Input(path, path.relative_to(folder))

    def _kept(
        self, parent: str, names: list[str], why_not: Callable[[Path], str | None]
    ) -> list[str]:
        kept = []
        for name in sorted(names):
            path = Path(parent, name)
            try:
                reason = "it is hidden" if name.startswith(".") else why_not(path)
            except OSError as fault:
                self.on_error(fault)
                continue
            if reason:
                self.on_skip(path, reason)
            else:
                kept.append(name)
        return kept

    def _why_not_folder(self, path: Path) -> str | None:
        if path.is_symlink():
            return "it is a link to a folder"
        if self.output is None:
            return None
        output = os.path.realpath(self.output)
        is_of_a_language = os.path.realpath(path.parent) == output and self._is_label(path.name)
        if is_of_a_language or os.path.realpath(path) == output:
            return "translations are written there"
        return None

    def _why_not_file(self, path: Path) -> str | None:
        if not path.is_file():
            return "it is not a regular file"
        if path.suffix.lower() not in self._suffixes():
            return f"its ending is not one of {' '.join(self._suffixes())}"
        stem, _, label = path.stem.rpartition(".")
        if stem and self._is_label(label):
            for suffix in (path.suffix, path.suffix + "t"):  # a .pot gives a .po
                original = path.with_name(stem + suffix)
                if original.exists():
                    return f"it is a translation of {original.name}"
        return None

    def _suffixes(self) -> list[str]:
        if self.format is None:
            return SUFFIXES
        return [suffix for suffix in self.format.suffixes or TEXT.suffixes if suffix]

    def _is_label(self, name: str) -> bool:
        """Many words of three letters are codes too, such as `old` and `min`."""
        if name in self.labels:
            return True
        return bool(re.fullmatch(r"[a-z]{2}(-\w+)*", name)) and is_language(name)
