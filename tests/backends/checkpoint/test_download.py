import hashlib
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest

from backends.checkpoint.hub import download
from backends.protocol import LoadError

CONTENT = bytes(range(256)) * 40
DIGEST = hashlib.sha256(CONTENT).hexdigest()


@pytest.fixture
def fetch(tmp_path, monkeypatch):
    """Fetches from a hub of our own, given what was left behind. Returns the offsets asked."""
    starts, blobs = [], tmp_path / "models--a--b/blobs"

    class Hub(BaseHTTPRequestHandler):
        def do_GET(self):
            starts.append(int(self.headers.get("Range", "bytes=0-")[6:].partition("-")[0]))
            self.send_response(206 if starts[-1] else 200)
            self.send_header("Content-Length", str(len(CONTENT) - starts[-1]))
            self.end_headers()
            self.wfile.write(CONTENT[starts[-1] :])

    def fetch(left_behind):
        (blobs / f"{DIGEST}.partial").write_bytes(left_behind)
        download.fetch_blob("a/b", tmp_path / "models--a--b/snapshots/commit", "model.gguf")
        assert [path.read_bytes() for path in blobs.iterdir()] == [CONTENT]
        return starts

    blobs.mkdir(parents=True)
    with HTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        metadata = SimpleNamespace(etag=DIGEST, size=len(CONTENT))
        monkeypatch.setattr(download, "WORTH_RESUMING", 0)
        monkeypatch.setattr(
            download, "hf_hub_url", lambda *_, **__: f"http://127.0.0.1:{server.server_port}"
        )
        monkeypatch.setattr(download, "get_hf_file_metadata", lambda _: metadata)
        yield fetch
        server.shutdown()


def test_an_interrupted_download_resumes(fetch):
    assert fetch(CONTENT[:999]) == [999]


def test_a_damaged_start_is_noticed_and_dropped(fetch, tmp_path):
    with pytest.raises(LoadError, match="arrived damaged"):
        fetch(bytes(999))
    assert not list(tmp_path.rglob("*.partial"))
