"""--prefix-folder, from the settings to a reply's usage."""

import pytest

from backends.loader.cached_models import CachedModel
from backends.protocol import LoadError
from gateway.catalog import disk_key
from gateway.catalog.catalog import load_catalog
from gateway.cli.serve import private_settings
from gateway.engine.disk import page_files
from gateway.settings import Settings
from tests.support.contract import random_tokens
from tests.support.servers import serve_catalog, wait_until


@pytest.fixture
def catalog(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(page_files, "KEPT_FREE", 0)

    def catalog(family="llama", **settings):
        settings = {"backend": "cpu", "prefix_folder": tmp_path} | settings
        return load_catalog([str(tiny(family))], Settings(**settings))

    return catalog


def test_after_a_restart_a_prefix_belongs_to_its_key_and_not_to_its_place(catalog):
    def cached_tokens(keys, key):
        with serve_catalog(catalog(api_key=keys)) as client:
            body = {"prompt": random_tokens(150), "max_tokens": 1}
            reply = client.post("/v1/completions", json=body, headers={"x-api-key": key}).json()
            wait_until(lambda: client.engine.scheduler.is_idle)
        return reply["usage"]["prompt_tokens_details"]["cached_tokens"]

    assert cached_tokens(["ann"], "ann") == 0
    assert cached_tokens(["bob", "ann"], "bob") == 0
    assert cached_tokens(["cy", "ann"], "ann") == 128


def test_the_name_on_disk_changes_with_all_that_changes_a_page(catalog, monkeypatch):
    def key(*family, **settings):
        return catalog(*family, **settings).models[0].disk_key

    plain = key()
    assert key(temperature=0.3, threads=1) == plain
    others = [key("qwen3"), key(quantize="q8"), key(quantize="q4"), key(backend="torch")]
    monkeypatch.setattr(disk_key, "_sources", lambda: [b"other code"])
    assert len({plain, key(), *others}) == 6


def test_the_name_on_disk_changes_with_the_model_of_card(monkeypatch):
    def key(card):
        monkeypatch.setattr("torch.cuda.get_device_name", {"cuda:1": card}.get)
        return disk_key.installation_key("cuda:1")

    assert key("NVIDIA H100") == key("NVIDIA H100") != key("NVIDIA L4")


def test_a_model_that_loads_after_an_upgrade_is_named_by_the_running_code(catalog, monkeypatch):
    (entry,) = catalog().entries
    monkeypatch.setattr(disk_key, "_sources", lambda: [b"newer code"])
    assert entry.loader.build(entry.loader.open()).disk_key == entry.model.disk_key


def test_a_model_that_is_found_on_demand_keeps_its_prefixes(catalog, tiny, monkeypatch):
    found = CachedModel(name="found", path=tiny("llama"), kind="chat", size=1, refusal=None)
    monkeypatch.setattr("gateway.catalog.catalog._offered", lambda _: [found])
    given, offered = catalog(on_demand=True).entries
    assert offered.loader.build(offered.loader.open()).disk_key == given.model.disk_key != ""


def test_a_command_with_a_server_of_its_own_leaves_nothing_on_disk(tiny, tmp_path):
    settings = private_settings(Settings(backend="cpu", prefix_folder=tmp_path))
    assert load_catalog([str(tiny("llama"))], settings).limits.prefix_folder is None
    assert not any(tmp_path.iterdir())


def test_without_the_flag_nothing_is_kept(catalog):
    plain = catalog(prefix_folder=None)
    assert (plain.models[0].disk_key, plain.limits.prefix_folder) == ("", None)


def test_a_model_on_the_fallback_is_served_with_a_warning(catalog, caplog):
    assert catalog("gpt2").models[0].disk_key == ""
    assert "cannot be kept in --prefix-folder" in caplog.text


def test_a_folder_that_cannot_be_used_stops_the_start(catalog, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(LoadError, match=r"Cannot keep prefixes in .*file: Not a directory"):
        catalog(prefix_folder=tmp_path / "file")
    with pytest.raises(LoadError, match="--no-prefix-cache"):
        catalog(prefix_cache=False)
