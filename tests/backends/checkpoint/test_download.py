"""A large file arrives whole, whatever happens on its way."""

import hashlib
import random
import shutil
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from filelock import FileLock
from huggingface_hub import constants

from backends.checkpoint.hub import download, ranges
from backends.checkpoint.hub.files import ModelFiles
from backends.protocol import LoadError
from tests.support.hub import REPOSITORY, serve_hub
from tests.support.servers import wait_until

NAME = "model.safetensors"
CONTENT = random.Random(0).randbytes(10_000)
DIGEST = hashlib.sha256(CONTENT).hexdigest()


@pytest.fixture
def hub(tmp_path, monkeypatch):
    monkeypatch.setattr(download, "WORTH_RESUMING", 1000)
    monkeypatch.setattr(ranges, "RANGE_BYTES", 4000)
    monkeypatch.setattr(ranges, "RETRY_WAITS", (0, 0))
    with serve_hub(tmp_path, monkeypatch) as hub:
        hub.files = {"config.json": b"{}", NAME: CONTENT}
        hub.blobs = hub.snapshot.parents[1] / "blobs"
        yield hub


def fetched():
    return b"".join(path.read_bytes() for path in ModelFiles(REPOSITORY).weights(None))


def leave_behind(hub, content, suffix=".incomplete"):
    hub.blobs.mkdir(parents=True)
    (hub.blobs / f"{DIGEST}{suffix}").write_bytes(content)


def unfinished(hub):
    return [path for path in hub.blobs.iterdir() if path.suffix]


def set_free_space(monkeypatch, free):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(total=10**12, free=free))


def test_an_interrupted_download_resumes(hub):
    hub.failures[NAME] = ["cut", 503, 503]
    with pytest.raises(LoadError, match=f"{NAME} is not downloaded, .*503"):
        fetched()
    assert hub.bytes_sent[NAME] == 2000
    assert fetched() == CONTENT
    assert hub.bytes_sent[NAME] == len(CONTENT)
    assert unfinished(hub) == []


def test_a_download_of_an_earlier_release_resumes(hub):
    leave_behind(hub, CONTENT[:999], ".partial")
    assert fetched() == CONTENT
    assert hub.bytes_sent[NAME] == len(CONTENT) - 999


def test_passing_faults_cost_no_byte_however_many_they_are(hub):
    hub.failures[NAME] = ["cut", 429, "cut", 502, "cut", "cut"]
    assert fetched() == CONTENT
    assert hub.bytes_sent[NAME] == len(CONTENT)


@pytest.mark.parametrize("left_behind", [bytes(999), CONTENT + b"more"], ids=["wrong", "long"])
def test_a_damaged_start_is_noticed_and_dropped(hub, left_behind):
    leave_behind(hub, left_behind)
    with pytest.raises(LoadError, match="arrived damaged"):
        fetched()
    assert unfinished(hub) == []
    assert fetched() == CONTENT


def test_a_file_too_large_for_one_response_arrives(hub, monkeypatch):
    hub.longest_response = 5000
    monkeypatch.setattr(constants, "MAX_HTTP_DOWNLOAD_SIZE", 5000)  # the client's 50 GB
    assert fetched() == CONTENT


@pytest.mark.parametrize(
    ("habit", "value"), [("takes_ranges", False), ("longest_range", 700), ("refuses_ranges", True)]
)
def test_a_mirror_that_treats_ranges_otherwise_gives_the_same_file(hub, habit, value):
    setattr(hub, habit, value)
    leave_behind(hub, CONTENT[:999])
    assert fetched() == CONTENT
    assert unfinished(hub) == []


def test_a_download_with_no_room_is_refused_with_the_numbers(hub, monkeypatch):
    hub.claimed_sizes[NAME] = 60 * 10**9
    set_free_space(monkeypatch, 41 * 10**9)
    with pytest.raises(LoadError, match=r"needs 60\.00 GB, .* has 41\.00 GB free.*HF_HUB_CACHE"):
        fetched()
    assert hub.bytes_sent[NAME] == 0


def test_the_disk_must_have_room_for_all_parts_together(hub, monkeypatch):
    parts = [f"M-Q8_0-0000{n}-of-00002.gguf" for n in (1, 2)]
    hub.files = {name: name.encode() + CONTENT for name in parts}
    set_free_space(monkeypatch, 15_000)
    with pytest.raises(LoadError, match="not enough disk space"):
        fetched()
    assert hub.downloaded(".gguf") == []


def test_what_has_arrived_needs_no_room_again(hub, monkeypatch):
    leave_behind(hub, CONTENT[:9000])
    set_free_space(monkeypatch, 1000)
    assert fetched() == CONTENT


def test_a_file_that_another_commit_has_is_not_fetched_again(hub):
    fetched()
    hub.commit = "b" * 40
    (path,) = ModelFiles(REPOSITORY, hub.commit).weights(None)
    assert path.parent.name == hub.commit
    assert hub.bytes_sent[NAME] == len(CONTENT)


def test_a_second_download_says_that_it_waits_for_the_first(hub, tmp_path, caplog):
    lock = FileLock(tmp_path / ".locks/models--acme--model" / f"{DIGEST}.lock")
    with ThreadPoolExecutor(1) as pool:
        with lock:
            second = pool.submit(fetched)
            wait_until(lambda: "waiting for it" in caplog.text)
            (hub.blobs / DIGEST).write_bytes(CONTENT)
        assert second.result() == CONTENT
    assert hub.bytes_sent[NAME] == 0
