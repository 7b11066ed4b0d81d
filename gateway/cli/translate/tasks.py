"""From the command's arguments to its tasks. All that is wrong with them is refused here."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from gateway.cli.translate.inputs import STANDARD_INPUT, FolderSearch, Input
from gateway.cli.translate.options import Options
from gateway.cli.translate.outputs import check_outputs, path_beside, path_in
from gateway.cli.translate.report import Report
from gateway.cli.usage_error import UsageError
from gateway.translation.documents.registry import SUFFIXES, Format
from gateway.translation.languages import resolve


@dataclass(frozen=True)
class Task:
    input: Input
    language: str  # as the user wrote it
    output: Path | None  # None for standard output


def plan_tasks(
    named: Sequence[Path], options: Options, format: Format | None, report: Report
) -> list[Task]:
    """Those of one input are next to each other."""
    languages = _languages_by_label(options.to)
    paths = list(dict.fromkeys(named)) or [Path("-")]
    folders = [path for path in paths if path.is_dir()]
    inputs = list(_inputs(paths, list(languages), options.output, format, report))
    if not inputs:
        raise UsageError(f"There is no file to translate in {', '.join(map(str, folders))}.")

    is_single = len(paths) == len(languages) == 1 and not folders
    tasks = [
        Task(each, language, _output_path(each, label, options.output, is_single=is_single))
        for each in inputs
        for label, language in languages.items()
    ]
    read_paths = [each.path for each in inputs]
    if options.glossary:
        read_paths.append(options.glossary)
    check_outputs([(task.input, task.output) for task in tasks], read_paths)
    if options.overwrite:
        return tasks

    # A file among the sources may be someone's own translation.
    remaining = []
    for task in tasks:
        path = task.output
        if path and os.path.lexists(path) and (not options.output or _is_in(path, folders)):
            report.skipped(path, "it exists already; --overwrite replaces it")
        else:
            remaining.append(task)
    return remaining


def _languages_by_label(given: Sequence[str]) -> dict[str, str]:
    """The label is the language's code, for the names of outputs."""
    names = [name.strip() for name in ",".join(given).split(",")]
    return {resolve(name, None, "--to"): name for name in names}


def _inputs(
    paths: Sequence[Path],
    labels: list[str],
    output: str | None,
    format: Format | None,
    report: Report,
) -> Iterator[Input]:
    search = FolderSearch(
        format,
        labels,
        output=Path(output) if output else None,
        on_skip=report.skipped,
        on_error=lambda fault: report.failed(f"Cannot read {fault.filename}: {fault.strerror}"),
    )
    for path in paths:
        if str(path) == "-":
            yield STANDARD_INPUT
        elif str(path).startswith("-") and not path.exists():
            raise UsageError(f"Unknown option: {path}.")
        elif path.is_dir():
            yield from search.inputs(path)
        else:
            yield Input(path, Path(path.name))


def _output_path(source: Input, label: str, output: str | None, *, is_single: bool) -> Path | None:
    if is_single and output in (None, "-"):
        return None
    if output == "-":
        raise UsageError("Standard output takes one file in one language. Name a folder with -o.")
    if output is None:
        if source.path is None:
            raise UsageError("Standard input has no name for its translations. Use -o FOLDER.")
        return path_beside(source.path, label)
    if not output:
        raise UsageError("-o is empty. Name a file or a folder.")

    path = Path(output)
    if not (path.is_dir() or output.endswith(("/", os.sep))):
        if is_single:
            return path
        if path.suffix.lower() in SUFFIXES:
            raise UsageError(f"-o {output} is one file, but several translations need a folder.")
    return path_in(path, source, label)


def _is_in(path: Path, folders: Sequence[Path]) -> bool:
    real = Path(os.path.realpath(path))
    return any(real.is_relative_to(os.path.realpath(folder)) for folder in folders)
