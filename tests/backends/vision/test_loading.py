"""When a tower is loaded, what it is loaded from, and what is left if it cannot be."""

import shutil
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import peft
import pytest
import torch

from backends.checkpoint.checkpoint import Source
from backends.checkpoint.tensors import Tensors
from backends.loader import on_cpu
from backends.loader.load_vision import load_vision
from backends.loader.open_checkpoint import open_checkpoint
from backends.protocol import LoadError
from backends.system.hardware import Hardware
from gateway.catalog.catalog import Entry
from gateway.catalog.description import describe
from gateway.catalog.loader import ModelLoader
from gateway.settings import ModelEntry
from tests.support.checkpoints import reference_model, rewritten, save_tokenizer
from tests.support.contract import Feed, load, random_tokens
from tests.support.hardware import BACKENDS
from tests.support.siglip_models import TOWER
from tests.support.vision import Seer, amend_json, drawn_picture, finish

PICTURE = drawn_picture(50, 30)
TOKENS = random_tokens(30)
LATE_TENSOR = "vision_model.encoder.layers.1.mlp.fc2.weight"


def watched(seer, on_read):
    """Its vision anew, with a call before each read of one of the tower's last matrices."""
    files = seer.checkpoint.vision
    tensor = files.tensors[LATE_TENSOR]

    def chunks():
        on_read()
        return tensor.chunks()

    tensors = Tensors({**files.tensors, LATE_TENSOR: replace(tensor, chunks=chunks)})
    checkpoint = replace(seer.checkpoint, vision=replace(files, tensors=tensors))
    return load_vision(checkpoint, seer.backend)


def rows_of(vision):
    return finish(vision.prepare(PICTURE, vision.layout(*PICTURE.size)))


def loader_of(folder, **settings):
    return ModelLoader(ModelEntry(model=str(folder), **settings), Hardware(1))


@pytest.fixture
def weight_cache(tmp_path, monkeypatch):
    """Even tiny weights are kept, in a folder of the test's own."""
    monkeypatch.setattr(on_cpu, "MIN_CACHED_WEIGHT_BYTES", 0)
    monkeypatch.setattr("backends.cpu.weight_cache.KEPT_FREE", 0)
    monkeypatch.setattr("backends.cpu.weight_cache.cache_folder", lambda: tmp_path / "cache")
    return tmp_path / "cache/weights"


def test_the_tower_is_read_for_the_first_picture_and_only_once(seeing):
    reads = []
    vision = watched(Seer(seeing("idefics3")), lambda: reads.append(1))
    vision.layout(640, 480)
    assert not reads
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: vision.load(), range(4)))
    rows_of(vision)
    assert len(reads) == 1


@pytest.mark.parametrize("on", BACKENDS)
def test_a_tower_loaded_on_another_thread_leaves_text_its_bits(seeing, on):
    want = Feed(load(seeing("gemma3"), on=on, mmproj="none"), TOKENS).run()
    seer = Seer(seeing("gemma3"), on)
    with ThreadPoolExecutor(1) as pool:
        encoding = pool.submit(seer.vision.prepare, PICTURE, seer.vision.layout(50, 30)).result()
    next(encoding)
    np.testing.assert_array_equal(Feed(seer.backend, TOKENS).run(), want)
    np.testing.assert_array_equal(finish(encoding), seer.rows(PICTURE))


def test_text_imports_no_pillow_and_a_text_model_no_tower(seeing, tiny):
    script = """
import sys
from gateway.catalog.loader import Hardware, ModelEntry, ModelLoader
for model, unwanted in zip(sys.argv[1:], ["backends.vision.registry", "PIL"]):
    loader = ModelLoader(ModelEntry(model=model), Hardware(1))
    loader.build(loader.open())
    assert unwanted not in sys.modules, unwanted
"""
    subprocess.run([sys.executable, "-c", script, tiny("llama"), seeing("idefics3")], check=True)


def test_a_failed_load_is_tried_again_and_spoils_no_packed_weights(seeing, weight_cache, caplog):
    folder = seeing("idefics3")
    want = Seer(folder).rows(PICTURE)
    text = Feed(load(folder), TOKENS).run()
    shutil.rmtree(weight_cache)
    faults = [OSError("the disk has gone")]

    def fail_once():
        if faults:
            raise faults.pop()

    vision = watched(Seer(folder), fail_once)
    with pytest.raises(LoadError, match="vision tower cannot be loaded: the disk has gone"):
        vision.load()
    assert "the disk has gone" in caplog.text
    np.testing.assert_array_equal(rows_of(vision), want)

    restarted = Seer(folder)
    from_cache = watched(restarted, lambda: pytest.fail("it was packed again"))
    np.testing.assert_array_equal(rows_of(from_cache), want)
    np.testing.assert_array_equal(Feed(restarted.backend, TOKENS).run(), text)
    assert len(list(weight_cache.iterdir())) == 2


def test_a_tower_that_does_not_fit_waits_until_it_does(seeing):
    seer = Seer(seeing("idefics3"))
    size = 4 * seer.checkpoint.vision.tensors.parameter_count()
    free = [size, size - 1]
    vision = load_vision(seer.checkpoint, seer.backend, free.pop)
    with pytest.raises(LoadError, match=r"its weights need .* GB is available"):
        vision.load()
    np.testing.assert_array_equal(rows_of(vision), seer.rows(PICTURE))


def test_a_file_that_was_replaced_meanwhile_is_not_read(seeing, tmp_path):
    folder = shutil.copytree(seeing("idefics3"), tmp_path / "copy")
    seer = Seer(folder)
    shutil.copy(seeing("gemma3") / "model.safetensors", folder)
    with pytest.raises(LoadError, match="its files have changed"):
        seer.vision.load()


@pytest.mark.parametrize("on", BACKENDS)
def test_quantising_packs_the_towers_layers_in_8_bits_near_the_full_weights(seeing, on):
    want = Seer(seeing("gemma3")).rows(PICTURE)
    for level in ("q8", "q4"):
        seer = Seer(seeing("gemma3"), on, quantize=level)
        for name, tensor in seer.checkpoint.vision.tensors.items():
            assert (tensor.format == "q8_0") == (".layers." in name and len(tensor.shape) == 2)
        assert 0 < np.abs(seer.rows(PICTURE) - want).mean() < want.std() / 30


def without_tower(folder):
    def drop(tensors):
        for name in [name for name in tensors if "vision_model" in name or "connector" in name]:
            del tensors[name]

    shutil.copy(rewritten(folder, folder.with_name("text"), drop) / "model.safetensors", folder)


def amending(file, **changes):
    return lambda folder: amend_json(folder / file, **changes)


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda folder: (folder / "preprocessor_config.json").unlink(), "config.json is missing"),
        (lambda folder: (folder / "processor_config.json").write_text("{"), "not valid JSON"),
        (amending("preprocessor_config.json", do_resize=False), "do_resize off"),
        (amending("preprocessor_config.json", size=[1, 2]), "needs a longest_edge"),
        (amending("preprocessor_config.json", max_image_size={"longest_edge": 8}), "tiles of 8"),
        (amending("config.json", vision_config={"hidden_act": "mish"}), "activation, mish"),
        pytest.param(save_tokenizer, "tokenizer lacks <image>", marks=pytest.mark.exhaustive),
        (without_tower, "hold no vision tower"),
    ],
)
def test_a_model_that_cannot_see_serves_text_and_says_why(seeing, tmp_path, damage, reason):
    folder = shutil.copytree(seeing("idefics3"), tmp_path / "copy")
    damage(folder)
    loader = loader_of(folder)
    model = loader.build(loader.open())
    assert model.vision is None
    assert reason in model.vision_refusal
    want = Feed(load(seeing("idefics3")), TOKENS).run()
    np.testing.assert_array_equal(Feed(model.backend, TOKENS).run(), want)


def test_heads_that_do_not_divide_the_width_are_refused(seeing, tmp_path):
    folder = shutil.copytree(seeing("idefics3"), tmp_path / "copy")
    amend_json(folder / "config.json", vision_config=TOWER | {"num_attention_heads": 5})
    with pytest.raises(LoadError, match="width of 64 cannot be divided among 5 attention heads"):
        Seer(folder).vision.load()


def test_an_unknown_tower_is_named(tiny):
    refusal = open_checkpoint(Source(str(tiny("ministral3")))).vision_refusal
    assert refusal == "the vision tower of mistral3 models is not supported"


@pytest.mark.parametrize(("settings", "sees"), [({}, True), ({"mmproj": "none"}, False)])
def test_a_listing_says_whether_a_model_sees_loaded_or_not(seeing, settings, sees):
    loader = loader_of(seeing("idefics3"), **settings)
    entry = Entry("m", "chat", 0, loader)
    assert describe(entry).sees == sees
    entry.model = loader.build(loader.open())
    assert describe(entry).sees == sees


def test_a_limit_that_a_model_cannot_keep_is_warned_of(seeing, caplog):
    Seer(seeing("gemma3"), max_picture_tokens=16)
    assert not caplog.text
    Seer(seeing("gemma3"), max_picture_tokens=15)
    assert "needs 16 tokens for a picture" in caplog.text


@pytest.mark.parametrize("model_type", ["idefics3", "gemma3"])
def test_an_adapter_is_merged_into_the_tower_too(seeing, tmp_path, model_type):
    base = seeing(model_type)
    torch.manual_seed(0)
    settings = peft.LoraConfig(r=2, target_modules=["q_proj", "fc1"], init_lora_weights=False)
    model = peft.get_peft_model(reference_model(base), settings)
    with warnings.catch_warnings(action="ignore"):
        model.save_pretrained(tmp_path / "adapter", save_embedding_layers=False)
    merged = shutil.copytree(base, tmp_path / "merged")
    model.merge_and_unload().save_pretrained(merged)

    got = Seer(tmp_path / "adapter").rows(PICTURE)
    np.testing.assert_allclose(got, Seer(merged).rows(PICTURE), atol=1e-4)
    assert np.abs(got - Seer(base).rows(PICTURE)).max() > 1e-2


def test_the_longest_whole_run_is_that_of_the_largest_picture(seeing, gemma4):
    for folder in (seeing("gemma3"), gemma4("experts")):
        vision = Seer(folder).vision
        layouts = [vision.layout(*size) for size in [(1, 1), (640, 480), (4096, 4096), (65_535, 1)]]
        most_rows = max(layout.text.count(vision.row_token) for layout in layouts)
        assert vision.longest_whole_run == most_rows


def test_pictures_that_are_read_in_order_need_no_whole_run(seeing, gemma4):
    for folder in (seeing("idefics3"), gemma4("e2b")):
        assert Seer(folder).vision.longest_whole_run == 0
