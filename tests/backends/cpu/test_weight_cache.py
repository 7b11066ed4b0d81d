import shutil
import threading

import numpy as np
import pytest

from backends.cpu import weight_cache
from backends.cpu.panels import Panels
from tests.support.contract import Feed, load, random_tokens


@pytest.fixture
def run(tiny, tmp_path, monkeypatch):
    """Loads a quantised model, and returns its logprobs and how many parts had to be packed."""
    monkeypatch.setattr("backends.loader.on_cpu.MIN_CACHED_WEIGHT_BYTES", 0)
    monkeypatch.setattr(weight_cache, "KEPT_FREE", 0)
    monkeypatch.setattr(weight_cache, "cache_folder", lambda: tmp_path / "cache")
    folder, packed, pack = shutil.copytree(tiny("llama"), tmp_path / "model"), [], Panels.pack
    monkeypatch.setattr(Panels, "pack", lambda *arguments: packed.append(1) or pack(*arguments))

    def run(level="q8"):
        packed.clear()
        return Feed(load(folder, quantize=level), random_tokens(9)).run(), len(packed)

    return run


def test_a_second_load_packs_nothing_and_gives_the_same_bits(run):
    (first, packed), (second, repacked) = run(), run()
    assert (packed > 5, repacked) == (True, 0)
    np.testing.assert_array_equal(second, first)


def test_other_weights_or_another_precision_are_packed_anew(run, tmp_path):
    _, parts = run()
    assert run("q4")[1] >= parts
    min((tmp_path / "model").glob("*.safetensors")).touch()
    assert run()[1] == parts


@pytest.mark.parametrize(
    "damage",
    [lambda d: d[:-99], lambda d: bytes(len(d)), lambda d: d[:99] + bytes([d[99] ^ 1]) + d[100:]],
)
def test_a_damaged_entry_is_packed_again(run, tmp_path, damage):
    first, _ = run()
    (entry,) = tmp_path.glob("cache/weights/*/2")
    entry.write_bytes(damage(entry.read_bytes()))
    second, repacked = run()
    assert repacked == 1
    np.testing.assert_array_equal(second, first)


def test_a_full_disk_costs_one_warning(run, monkeypatch, caplog):
    monkeypatch.setattr(weight_cache, "KEPT_FREE", 2**60)
    run()
    assert caplog.text.count("nearly full") == 1


def test_the_least_recently_used_model_makes_room(run, tmp_path, monkeypatch):
    monkeypatch.setattr(weight_cache, "MAX_BYTES", 1000)
    run("q8")
    run("q4")
    assert len(list(tmp_path.glob("cache/weights/*"))) == 1


@pytest.fixture
def fill(tmp_path, monkeypatch):
    """Fills an entry of 13 chunks and a bit on three cores, and says whether it was packed."""
    monkeypatch.setattr(weight_cache, "KEPT_FREE", 0)
    monkeypatch.setattr(weight_cache, "CHUNK_WORDS", 8)
    monkeypatch.setattr(weight_cache, "cache_folder", lambda: tmp_path)
    monkeypatch.setattr(weight_cache, "usable_cores", lambda: 3)
    weights = np.random.default_rng(0).integers(0, 256, (4, 107), np.uint8)

    def fill():
        packed = np.zeros_like(weights)
        packings = []
        cache = weight_cache.WeightCache("model", panel=16)
        cache.fill(packed, lambda: packings.append(np.copyto(packed, weights)))
        np.testing.assert_array_equal(packed, weights)
        return bool(packings)

    assert fill()
    return fill


def test_a_large_entry_is_read_on_every_core_at_once(fill, monkeypatch):
    all_reading = threading.Barrier(3, timeout=30)
    read_stripe = weight_cache._read_stripe

    def read_together(*arguments):
        all_reading.wait()
        return read_stripe(*arguments)

    monkeypatch.setattr(weight_cache, "_read_stripe", read_together)
    assert not fill()


@pytest.mark.parametrize("byte", [0, 200, 427, -1])
def test_damage_is_found_in_every_stripe_and_in_the_checksums(fill, tmp_path, byte):
    (entry,) = tmp_path.glob("weights/*/1")
    content = bytearray(entry.read_bytes())
    content[byte] ^= 1
    entry.write_bytes(content)
    assert fill()
    assert not fill()


def test_a_stripe_that_cannot_be_read_is_packed_again(fill, monkeypatch):
    read_stripe = weight_cache._read_stripe

    def fail_past_the_start(path, words, stripe):
        if stripe.start:
            raise OSError("the disk has a bad sector")
        return read_stripe(path, words, stripe)

    monkeypatch.setattr(weight_cache, "_read_stripe", fail_past_the_start)
    assert fill()
