"""Checks the command's options, and only then starts its work."""

from collections.abc import Callable, Sequence
from pathlib import Path

from gateway.cli.client import Client
from gateway.cli.translate.glossary_file import read_glossary
from gateway.cli.translate.options import Options
from gateway.cli.translate.report import Report
from gateway.cli.translate.run import Run
from gateway.cli.translate.tasks import plan_tasks
from gateway.cli.usage_error import UsageError
from gateway.codec_names import codec_name
from gateway.errors import RequestError
from gateway.requests.beam_checks import MAX_BEAMS
from gateway.translation.documents.registry import format_named
from gateway.translation.languages import Detector, resolve


def translate(paths: Sequence[Path], options: Options, connect: Callable[[], Client]) -> bool:
    """Returns whether every file was translated."""
    report = Report()
    try:
        format = None
        if options.format is not None:
            format = format_named(options.format, "--format")
        _check_encoding(options.encoding)
        fields = _request_fields(options)
        tasks = plan_tasks(paths, options, format, report)
    except RequestError as fault:
        raise UsageError(str(fault)) from fault
    except OSError as fault:
        raise UsageError(f"Cannot use {fault.filename}: {fault.strerror}.") from fault
    Run(tasks, connect, fields, format, options.encoding, Detector(), report).run()
    return report.failures == 0


def _check_encoding(name: str | None) -> None:
    try:
        if name is not None:
            codec_name(name)
    except ValueError as fault:
        raise UsageError(f"--encoding: {fault}.") from fault


def _request_fields(options: Options) -> dict[str, object]:
    if options.source.casefold() not in ("", "auto"):
        resolve(options.source, None, "--from")
    if not 1 <= options.num_beams <= MAX_BEAMS:
        raise UsageError(f"--num-beams: {options.num_beams} is not from 1 to {MAX_BEAMS}.")
    fields: dict[str, object] = {"translate_from": options.source, "num_beams": options.num_beams}
    if options.glossary:
        fields["glossary"] = read_glossary(options.glossary)
    return fields
