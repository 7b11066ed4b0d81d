"""A Hugging Face hub on loopback, which can fail as the real one and its mirrors do."""

import hashlib
import json
import re
import threading
from collections import Counter
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from math import inf
from urllib.parse import unquote

import huggingface_hub
from huggingface_hub import constants

REPOSITORY = "acme/model"
COMMIT = "a" * 40
API_PATH = re.compile(r"/api/models/([^/]+/[^/]+)(/tree/)?.*")
FILE_PATH = re.compile(r"/([^/]+/[^/]+)/resolve/[^/]+/(.+)")


class Hub(ThreadingHTTPServer):
    def __init__(self, cache):
        super().__init__(("127.0.0.1", 0), Answers)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files = {}  # those of REPOSITORY
        self.other_repositories = {}
        self.commit = COMMIT
        self.snapshot = cache / "models--acme--model/snapshots" / COMMIT

        self.lists_files = True
        self.takes_ranges = True
        self.refuses_ranges = False
        self.longest_range = inf  # a longer one is answered in part
        self.longest_response = inf  # a longer one is refused
        self.claimed_sizes = {}
        self.failures = {}  # for a file's next downloads: a status, or "cut" to hang up halfway

        self.requests = 0
        self.bytes_sent = Counter()

    def downloaded(self, suffix):
        paths = self.snapshot.rglob(f"*{suffix}")
        return sorted(path.relative_to(self.snapshot).as_posix() for path in paths)

    def files_of(self, repository):
        return self.files if repository == REPOSITORY else self.other_repositories.get(repository)


class Answers(BaseHTTPRequestHandler):
    def do_GET(self):
        hub = self.server
        hub.requests += 1
        path = unquote(self.path.partition("?")[0])
        api = API_PATH.fullmatch(path)
        match = api or FILE_PATH.fullmatch(path)
        files = hub.files_of(match[1]) if match else None
        if files is None:
            self._send(404, headers={"X-Error-Code": "RepoNotFound"})
        elif api and api[2] and not hub.lists_files:
            self._send(403)
        elif api and api[2]:
            tree = [{"type": "file", "path": n, "size": len(files[n]), "oid": "0"} for n in files]
            self._send(200, json.dumps(tree).encode())
        elif api:
            self._send(200, json.dumps({"id": api[1], "sha": hub.commit}).encode())
        elif match[2] in files:
            self._send_file(match[2], files[match[2]])
        else:
            self._send(404, headers={"X-Error-Code": "EntryNotFound"})

    do_HEAD = do_GET  # noqa: N815

    def _send_file(self, name, content):
        hub = self.server
        if self.command == "HEAD":
            size = hub.claimed_sizes.get(name, len(content))
            etag = f'"{hashlib.sha256(content).hexdigest()}"'
            self._send(200, headers={"ETag": etag, "X-Linked-Size": size})
            return

        status = 200
        asked = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        if asked and hub.takes_ranges:
            status = 206
            first = int(asked[1])
            last = int(asked[2] or len(content))
            content = content[first : min(last + 1, first + hub.longest_range)]
        failure = hub.failures[name].pop(0) if hub.failures.get(name) else None
        if len(content) > hub.longest_response or (asked and hub.refuses_ranges):
            self._send(400)
        elif failure == "cut":
            self._send(status, content[: len(content) // 2], {"Content-Length": len(content)}, name)
        elif failure:
            self._send(failure)
        else:
            self._send(status, content, name=name)

    def _send(self, status, body=b"", headers=None, name=None):
        self.send_response(status)
        pinned = re.search("/resolve/([0-9a-f]{40})/", self.path)
        commit = pinned[1] if pinned else self.server.commit
        usual = {"X-Repo-Commit": commit, "Content-Length": len(body)}
        for key, value in (usual | (headers or {})).items():
            self.send_header(key, str(value))
        self.end_headers()
        if self.command == "GET":
            with suppress(ConnectionError):
                for start in range(0, len(body), 2**16):
                    piece = body[start : start + 2**16]
                    self.server.bytes_sent[name] += len(piece)
                    self.wfile.write(piece)

    def log_message(self, *_):
        pass


def files_in(folder):
    paths = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


@contextmanager
def serve_hub(cache, monkeypatch):
    with Hub(cache) as hub:
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, hub.url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", hub.url)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(cache))
        api = huggingface_hub.HfApi(hub.url)
        monkeypatch.setattr(huggingface_hub, "list_repo_files", api.list_repo_files)
        yield hub
        hub.shutdown()
