"""The command's flags. This module imports little, so that help is quick."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

OUTPUT_FLAG = Parameter(name=["--output", "-o"], allow_leading_hyphen=True)


@dataclass(frozen=True, kw_only=True)
class Options:
    to: Annotated[list[str], Parameter(negative=())]
    """A language, such as fr, pt-BR or French. For several, repeat it or use commas."""
    source: Annotated[str, Parameter(name="--from")] = "auto"
    """The language of the input. By default it is detected."""
    output: Annotated[str | None, OUTPUT_FLAG] = None  # a Path would lose its closing slash
    """A file; or a folder, which gets de/notes.md. Default: standard output for one file in one
    language, else notes.de.md beside each file."""
    overwrite: Annotated[bool, Parameter(negative=())] = False
    """Replace earlier translations that lie among the sources. An input is never replaced."""
    format: str | None = None
    """Such as text, lines, markdown or html. Default: by the file's ending, else its content."""
    encoding: str | None = None
    """Of the input, such as windows-1252. Default: as it is marked or declared, else a guess."""
    glossary: Path | None = None
    """A file with a term to keep, or `term = rendering`, on each line; or JSON, or CSV."""
    num_beams: int = 1
    """Beam search of this width, for an encoder-decoder."""
