import pytest

from backends.system.disk_cache import cache_folder, cached


@pytest.fixture(autouse=True)
def private_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))


def test_a_result_is_made_once_for_its_inputs():
    assert cached("kind", [b"a", b"b"], lambda: b"first") == b"first"
    assert cached("kind", [b"a", b"b"], lambda: b"second") == b"first"
    assert cached("kind", [b"ab"], lambda: b"third") == b"third"


def test_a_damaged_entry_is_made_again():
    cached("kind", [b"a"], lambda: b"first")
    (entry,) = (cache_folder() / "kind").iterdir()
    entry.write_bytes(entry.read_bytes()[:-1])
    assert cached("kind", [b"a"], lambda: b"second") == b"second"
    assert cached("kind", [b"a"], lambda: b"third") == b"second"


def test_a_cache_that_cannot_be_written_only_warns(caplog):
    cache_folder().write_text("a file where the folder should be")
    assert cached("kind", [b"a"], lambda: b"made") == b"made"
    assert "Cannot keep kind" in caplog.text
