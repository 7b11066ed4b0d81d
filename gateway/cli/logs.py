"""The log: one line for each event, as text or as JSON."""

import json
import logging
import os
import sys


class JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = getattr(record, "fields", None) or {"message": super().format(record)}
        return json.dumps({"time": self.formatTime(record), "level": record.levelname, **fields})


class CurrentStderr:
    """Looks the stream up for each line, since the status line stands in for it at times."""

    def write(self, text: str) -> None:
        sys.stderr.write(text)

    def flush(self) -> None:
        sys.stderr.flush()


def start_logging(form: str, *, requests: bool, quiet: bool = False) -> None:
    """A `quiet` log has only what went wrong."""
    if quiet:  # the hub's client draws some bars even into a file, and reads this when imported
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    output = logging.StreamHandler(CurrentStderr())
    if form == "json":
        output.setFormatter(JsonLines())
    else:
        output.setFormatter(logging.Formatter("%(levelname)s %(message)s"))
    logging.basicConfig(handlers=[output], level=logging.WARNING)
    for package in ("gateway", "backends"):
        logging.getLogger(package).setLevel(logging.WARNING if quiet else logging.INFO)
    logging.getLogger("python_multipart").setLevel(logging.CRITICAL)  # it quotes clients' bodies
    request_log = logging.getLogger("gateway.http.request_log")
    request_log.setLevel(logging.INFO if requests else logging.WARNING)
