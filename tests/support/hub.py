"""A Hugging Face hub on loopback, with one repository."""

import hashlib
import json
import threading
from collections import Counter
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

import huggingface_hub
from huggingface_hub import constants

REPOSITORY = "acme/model"
COMMIT = "a" * 40


class Hub(ThreadingHTTPServer):
    def __init__(self, cache):
        super().__init__(("127.0.0.1", 0), Answers)
        self.files = {}
        self.requests = 0
        self.bytes_sent = Counter()
        self.snapshot = cache / "models--acme--model/snapshots" / COMMIT

    def downloaded(self, suffix):
        paths = self.snapshot.rglob(f"*{suffix}")
        return sorted(path.relative_to(self.snapshot).as_posix() for path in paths)


class Answers(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests += 1
        path = unquote(self.path.partition("?")[0])
        name = path.split("/", 5)[-1]
        status, body = self._answer(path, name)
        self.send_response(status)
        self.send_header("X-Repo-Commit", COMMIT)
        self.send_header("ETag", f'"{hashlib.sha256(body).hexdigest()}"')
        self.send_header("Content-Length", str(len(body)))
        if status == 404:
            self.send_header("X-Error-Code", "EntryNotFound")
        self.end_headers()
        if self.command == "GET":
            with suppress(ConnectionError):
                for start in range(0, len(body), 2**16):
                    self.server.bytes_sent[name] += self.wfile.write(body[start : start + 2**16])

    do_HEAD = do_GET  # noqa: N815

    def _answer(self, path, name):
        files = self.server.files
        if "/tree/" in path:
            tree = [{"type": "file", "path": n, "size": len(files[n]), "oid": "0"} for n in files]
            return 200, json.dumps(tree).encode()
        if path.startswith("/api/"):
            return 200, json.dumps({"id": REPOSITORY, "sha": COMMIT}).encode()
        return (200, files[name]) if name in files else (404, b"")

    def log_message(self, *_):
        pass


@contextmanager
def serve_hub(cache, monkeypatch):
    with Hub(cache) as hub:
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{hub.server_port}"
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", url)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(cache))
        api = huggingface_hub.HfApi(url)
        monkeypatch.setattr(huggingface_hub, "list_repo_files", api.list_repo_files)
        yield hub
        hub.shutdown()
