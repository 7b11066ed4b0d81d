"""`stateroom rm` and `stateroom cache clear` remove what they named, and nothing else."""

import hashlib
import os

import pytest
from huggingface_hub import constants

from backends.checkpoint.stores.stored_model import StoredModel
from backends.loader.cached_models import CachedModel
from backends.system.disk_cache import cached, key_of
from tests.support.servers import COMMAND
from tests.support.terminal import on_terminal

OLD = "a" * 40
NEW = "b" * 40


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """Both caches are in it."""
    home = tmp_path / "home"
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(home / "hub"))
    monkeypatch.setenv("HF_HUB_CACHE", str(home / "hub"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(home))
    return home


def download(home, repository, files, commit=NEW):
    """Lays the files out as the hub's client does, and returns their snapshot."""
    root = home / "hub" / f"models--{repository.replace('/', '--')}"
    for name, content in files.items():
        blob = root / "blobs" / hashlib.sha256(content).hexdigest()
        link = root / "snapshots" / commit / name
        write(blob, content)
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(os.path.relpath(blob, link.parent))
    write(root / "refs/main", commit.encode())
    return root / "snapshots" / commit


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)


def files(folder):
    paths = (path for path in folder.rglob("*") if not path.is_dir())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def test_a_repository_goes_whole_and_its_fork_stays(stateroom, home):
    download(home, "acme/fork", {"model.safetensors": b"w" * 5000})
    before = files(home)
    snapshot = download(home, "acme/model", {"model.safetensors": b"w" * 5000})
    write(snapshot.parents[1] / "blobs/x.incomplete", bytes(2000))
    result = stateroom("rm", "Acme/Model", "--yes")
    assert result.status == 0
    assert "All of acme/model: 7.0 kB" in result.out
    assert files(home) == before


def test_a_tag_takes_its_parts_in_every_commit_and_leaves_the_rest(stateroom, home):
    kept = {"M-UD-Q4_K_M.gguf": b"ud", "M-Q8_0.gguf": b"same", "mmproj-Q4_K_M.gguf": b"tower"}
    download(home, "acme/model", kept)
    before = files(home)
    parts = {
        "Q4_K_M/M-Q4_K_M-00001-of-00002.gguf": b"1" * 3000,
        "Q4_K_M/M-Q4_K_M-00002-of-00002.gguf": b"same",
    }
    download(home, "acme/model", parts | {"Q4_K_M/M-Q4_K_M-00001-of-00002.gguf": bytes(1000)}, OLD)
    download(home, "acme/model", parts)
    result = stateroom("rm", "acme/model:q4_k_m", "-y")
    assert "Removed 4.0 kB" in result.out
    assert files(home) == before


def test_a_blob_of_two_tags_goes_when_both_do(stateroom, home):
    snapshot = download(home, "acme/model", {"M-Q4_0.gguf": b"same", "M-Q8_0.gguf": b"same"})
    assert stateroom("rm", "acme/model:Q4_0", "acme/model:Q8_0", "-y").status == 0
    assert files(snapshot.parents[1] / "blobs") == {}


def test_a_tag_that_is_gone_does_not_take_a_similar_one(stateroom, home):
    download(home, "acme/model", {"M-UD-Q4_K_M.gguf": b"ud"})
    before = files(home)
    download(home, "acme/model", {"M-Q4_K_M.gguf": b"plain"})
    assert stateroom("rm", "acme/model:Q4_K_M", "-y").status == 0
    assert "Its downloaded tags: UD-Q4_K_M" in stateroom("rm", "acme/model:Q4_K_M", "-y").err
    assert files(home) == before


def test_a_files_name_tells_apart_two_with_one_tag(stateroom, home):
    download(home, "acme/model", {"A-Q4_0.gguf": b"a"})
    before = files(home)
    download(home, "acme/model", {"big/B-Q4_0-00001-of-00001.gguf": b"b"})
    assert stateroom("rm", "acme/model:b-q4_0", "-y").status == 0
    assert files(home) == before


def test_a_users_folder_that_stands_in_for_a_snapshot_keeps_its_files(stateroom, home):
    write(home / "mine/M-Q4_0.gguf", b"mine")
    snapshot = download(home, "acme/model", {"README.md": b""})
    (snapshot.parent / OLD).symlink_to(home / "mine")
    assert "left to you to remove" in stateroom("rm", "acme/model:Q4_0", "-y").err
    assert stateroom("rm", "acme/model", "-y").status == 0
    assert files(home / "mine") == {"M-Q4_0.gguf": b"mine"}


def test_a_damaged_repository_can_still_be_removed(stateroom, home):
    snapshot = download(home, "acme/model", {"config.json": b"{}"})
    (snapshot / "model.safetensors").symlink_to("../../blobs/lost")
    assert stateroom("rm", "acme/model", "-y").status == 0
    assert not snapshot.parents[1].exists()


@pytest.mark.parametrize("name", ["acme/model", "acme/model:Q4_0"])
def test_a_users_file_that_the_cache_links_to_stays(stateroom, home, name):
    write(home / "mine/m.gguf", b"mine")
    link = download(home, "acme/model", {"README.md": b""}) / "M-Q4_0.gguf"
    link.symlink_to(home / "mine/m.gguf")
    assert stateroom("rm", name, "-y").status == 0
    assert not link.is_symlink()
    assert files(home / "mine") == {"m.gguf": b"mine"}


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("acme/model", "Pass --yes"),
        ("-y", "Name the models"),
        ("acme/model acme/absent -y", "acme/absent is not in the Hugging Face cache"),
        ("acme/model:Q2_K -y", "Its downloaded tags: Q4_0"),
        ("acme/model: -y", "no tag"),
        ("acme/model:latest -y", "Its downloaded tags: Q4_0"),
        ("acme/model:A -y", "Its downloaded tags: Q4_0"),
        ("acme/model:Q4_0 -y", "fits A-Q4_0.gguf and B-Q4_0.gguf"),
        ("mine -y", "your own file or folder"),
        (".. -y", "your own file or folder"),
        ("acme/linked -y", "is a link"),
        ("llama3.2 -y", "`ollama rm llama3.2:latest`"),
        ("acme/studio:Q4_0 -y", "in LM Studio"),
    ],
)
def test_a_refusal_removes_nothing(stateroom, home, monkeypatch, line, cause):
    download(home, "acme/model", {"A-Q4_0.gguf": b"a", "B-Q4_0.gguf": b"b"})
    write(home / "mine/m.gguf", b"mine")
    (home / "hub/models--acme--linked").symlink_to(home / "mine")
    path = home / "mine/m.gguf"
    held = [
        StoredModel("Ollama", "llama3.2:latest", "llama3.2:latest", ["llama3.2"], path),
        StoredModel("LM Studio", "acme/studio:Q4_0", "acme/studio:Q4_0", [], path),
    ]
    others = [CachedModel(each.name, path, 4, "chat", None, each) for each in held]
    monkeypatch.setattr("gateway.cli.remove.cached_models", lambda: others)
    monkeypatch.chdir(home)
    before = files(home)
    result = stateroom("rm", *line.split(), stdin=b"y\n")
    assert result.status != 0
    assert cause in result.err
    assert files(home) == before


@pytest.mark.parametrize(("answer", "status"), [("\r", 1), ("y\r", 0)])
def test_on_a_terminal_it_says_what_will_go_and_needs_a_yes(home, answer, status):
    snapshot = download(home, "acme/model", {"M-Q4_0.gguf": bytes(2_000_000)})
    with on_terminal(*COMMAND, "rm", "acme/model") as terminal:
        terminal.wait_for("[y/N]")
        assert "All of acme/model, with M-Q4_0.gguf: 2.0 MB" in terminal.text
        assert snapshot.exists()
        terminal.type(answer)
        assert terminal.exit_status() == status
    assert snapshot.exists() == bool(status)


def test_clearing_removes_our_entries_of_the_named_kinds_and_nothing_else(stateroom, home):
    download(home, "acme/model", {"model.safetensors": b"w"})
    write(home / "stateroom/kernels/notes.txt", b"mine")
    write(home / "saved/notes.txt", b"mine")
    foreign = files(home)
    cached("kernels", [b"source"], lambda: bytes(968))
    write(home / "saved/prefixes-v1/page", bytes(2000))
    without_weights = files(home)
    write(home / "stateroom/weights" / key_of([b"a model"]) / "1", bytes(4000))
    prefixes = "--prefix-folder", home / "saved"

    rows = [line.split()[:2] for line in stateroom("cache", *prefixes).out.splitlines()[1:]]
    assert rows == [["weights", "4.0"], ["prefixes", "2.0"], ["kernels", "1.0"]]
    before = files(home)
    for refused in (["clear"], ["clear", "weight", "-y"], ["clear", "prefixes", "-y"]):
        assert stateroom("cache", *refused).status == 2
        assert files(home) == before
    assert stateroom("cache", "clear", "weights", "--yes").status == 0
    assert files(home) == without_weights
    assert stateroom("cache", "clear", "--yes", *prefixes).status == 0
    assert files(home) == foreign
