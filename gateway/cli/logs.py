"""The log: one line for each event, as text or as JSON."""

import json
import logging


class JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = getattr(record, "fields", None) or {"message": super().format(record)}
        return json.dumps({"time": self.formatTime(record), "level": record.levelname, **fields})


def start_logging(form: str, *, requests: bool) -> None:
    output = logging.StreamHandler()
    if form == "json":
        output.setFormatter(JsonLines())
    else:
        output.setFormatter(logging.Formatter("%(levelname)s %(message)s"))
    logging.basicConfig(handlers=[output], level=logging.WARNING)
    for package in ("gateway", "backends"):
        logging.getLogger(package).setLevel(logging.INFO)
    logging.getLogger("python_multipart").setLevel(logging.CRITICAL)  # it quotes clients' bodies
    request_log = logging.getLogger("gateway.http.request_log")
    request_log.setLevel(logging.INFO if requests else logging.WARNING)
