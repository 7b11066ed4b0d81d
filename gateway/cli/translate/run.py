"""Runs the tasks, one after another. One that fails does not stop the others."""

import base64
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from itertools import groupby

from gateway.cli.client import Client
from gateway.cli.translate.inputs import Input
from gateway.cli.translate.outputs import write_whole
from gateway.cli.translate.report import Report
from gateway.cli.translate.tasks import Task
from gateway.errors import ServerError
from gateway.translation.documents.registry import Format
from gateway.translation.files import SourceFile, read_file
from gateway.translation.languages import Detector


@dataclass
class Run:
    tasks: Sequence[Task]
    connect: Callable[[], Client]  # may load a model, so it waits for a file that can be read
    fields: Mapping[str, object]  # of every request
    format: Format | None
    encoding: str | None
    detector: Detector
    report: Report
    _client: Client | None = field(default=None, init=False)

    def run(self) -> None:
        numbered = enumerate(self.tasks, 1)
        for source, tasks in groupby(numbered, lambda item: item[1].input):
            if file := self._read(source):
                for number, task in tasks:
                    self._run_task(file, task, number)

    def _read(self, source: Input) -> SourceFile | None:
        try:
            format = self.format or source.format()
            file = read_file(source.read(), format, self.encoding, self.detector)
        except OSError as fault:
            self.report.failed(f"Cannot read {source}: {fault.strerror}")
            return None
        except ValueError as fault:
            self.report.failed(f"Cannot read {source}: {fault}")
            return None
        if file.format is None and source.relative.suffix:
            self._warn(source, "Its ending names no format that we read, so markup may be damaged.")
        for warning in file.warnings:
            self._warn(source, warning)
        return file

    def _run_task(self, file: SourceFile, task: Task, number: int) -> None:
        if task.output is None and isinstance(file.source, bytes) and sys.stdout.isatty():
            self.report.failed(f"{task.input} cannot be shown on a terminal. Name a file with -o.")
            return
        client = self._connected()
        count = f"[{number}/{len(self.tasks)}]"
        try:
            content = self._translate(client, file, task, f"{count} {task.input}")
        except ServerError as fault:
            self.report.failed(f"Cannot translate {task.input} to {task.language}: {fault}")
            return
        if task.output is None:
            return
        try:
            write_whole(task.output, content)
        except OSError as fault:
            self.report.failed(f"Cannot write {task.output}: {fault.strerror}")
            return
        self.report.say(f"{count} {task.input} -> {task.output}")

    def _connected(self) -> Client:
        if self._client is None:
            self._client = self.connect()
            if len(self.tasks) > 1:
                # A language that the model lacks is refused once, before any file is written.
                for language in dict.fromkeys(task.language for task in self.tasks):
                    request = {"text": "", "translate_to": language, **self.fields}
                    list(self._client.stream("/translate", **request))
        return self._client

    def _translate(self, client: Client, file: SourceFile, task: Task, title: str) -> bytes:
        """Standard output is written as the translation comes, and in UTF-8."""
        request = {"translate_to": task.language, **_document_fields(file), **self.fields}
        pieces = []
        binary = b""
        with (
            self.report.progress(title, to_stdout=task.output is None) as show_progress,
            closing(client.stream("/translate", **request)) as events,
        ):
            for event in events:
                pieces.append(event["translated_text"])
                binary = base64.b64decode(event.get("translated_file", ""))
                if task.output is None:
                    # Written as bytes, so that line ends stay as they came.
                    sys.stdout.buffer.write(binary or pieces[-1].encode())
                    sys.stdout.buffer.flush()
                show_progress(event["sentences_done"], event["sentences"])
                for warning in event.get("warnings", ()):
                    self._warn(task.output or task.input, warning)
        return binary or file.encode("".join(pieces))

    def _warn(self, place: object, warning: str) -> None:
        if len(self.tasks) > 1:
            warning = f"{place}: {warning}"
        self.report.say(f"warning: {warning}")


def _document_fields(file: SourceFile) -> dict[str, object]:
    format = file.format and file.format.name
    if isinstance(file.source, bytes):
        return {"file": base64.b64encode(file.source).decode(), "format": format}
    return {"text": file.source, "format": format}
