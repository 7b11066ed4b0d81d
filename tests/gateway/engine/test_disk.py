"""The prefix cache on disk. Each `Run` is a server that has just started."""

import gc
import shutil
import stat
import threading
import weakref
from dataclasses import replace
from pathlib import Path

import pytest

from backends.cache.kinds import PAGE
from backends.cpu.pages import CpuPageStore
from gateway.engine.admission import admit
from gateway.engine.disk import disk, disk_prefix, page_files
from gateway.engine.disk.page_files import PageFiles, private_folder
from gateway.engine.job import Sampling
from tests.support.checkpoints import DECODER, PHI_SWITCH
from tests.support.contract import cache_bytes, load, random_tokens
from tests.support.encoders import ROW_TOKEN, NoiseTower
from tests.support.engines import ROOMY, Run, alone, job, substance
from tests.support.hardware import BACKENDS, environment_for
from tests.support.servers import wait_until

PROMPT = random_tokens(4 * PAGE + 9)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(page_files, "KEPT_FREE", 0)
    return private_folder(tmp_path)


@pytest.fixture
def start(folder):
    def start(size=2**30, **limits):
        return Run(replace(ROOMY, prefix_folder=folder, prefix_folder_size=size, **limits))

    return start


@pytest.fixture(scope="module")
def llama(tiny):
    return load(tiny("llama"))


def asking(backend, prompt=PROMPT, **fields):
    fields = {"disk_key": "model", "exact": True, "logprobs": 2} | fields
    return job(backend, prompt, 4, Sampling(), **fields)


def cached_tokens(run, asked):
    """After checking that the reply has the bits of one that used no cache."""
    (reply,) = run.all(asked)
    assert substance(reply) == substance(alone(asked))
    assert run.pool.leased_bytes == 0
    return reply.cached_tokens


def files_in_order(folder):
    return sorted(folder.iterdir(), key=lambda path: -path.stat().st_mtime_ns)


@pytest.mark.parametrize(
    ("on", "family"),
    [("cpu", family) for family in ("llama", "gemma3", "gemma4", "lfm3", "qwen3.5")]
    + [(on, "qwen3.5") for on in BACKENDS if on != "cpu"],
)
def test_a_prompt_resumes_after_a_restart_with_the_same_bits(tiny, start, caplog, on, family):
    assert cached_tokens(start(), asking(load(tiny(family), on=on))) == 0
    assert cached_tokens(start(), asking(load(tiny(family), on=on))) == 4 * PAGE
    assert not caplog.records


def test_the_pages_of_the_triton_kernels_resume_too(tiny, start):
    asked = replace(asking(load(tiny("llama"), on="triton"), PROMPT[: PAGE + 2]), max_tokens=1)
    with environment_for("triton"):
        (first,) = start().all(asked)
        (again,) = start().all(asked)
    assert (substance(again), again.cached_tokens) == (substance(first), PAGE)


@pytest.mark.parametrize(("family", "resumed"), [("llama", 2), ("gemma3", 2), ("qwen3.5", 1)])
def test_another_prompt_resumes_from_the_start_that_it_shares(tiny, start, family, resumed):
    backend = load(tiny(family))
    start().all(asking(backend, system_length=PAGE + 5))
    other = asking(backend, PROMPT[: 2 * PAGE + 30] + random_tokens(100, seed=1))
    assert cached_tokens(start(), other) == resumed * PAGE


def test_a_next_turn_resumes_after_the_reply(llama, start):
    (reply,) = start().all(replace(asking(llama), max_tokens=PAGE))
    turn = [*PROMPT, *(token.sampled.token for token in reply.tokens), 7]
    assert cached_tokens(start(), asking(llama, turn)) == 5 * PAGE


def test_a_prompt_of_whole_pages_still_feeds_its_last(llama, start):
    asked = asking(llama, PROMPT[: 2 * PAGE])
    start().all(asked)
    assert cached_tokens(start(), asked) == PAGE


def test_a_reply_that_crosses_to_the_long_rope_replays(tiny, start):
    asked = asking(load(tiny("phi4mini")), random_tokens(PHI_SWITCH - 2))
    start().all(asked)
    assert cached_tokens(start(), asked) == (PHI_SWITCH - 3) // PAGE * PAGE > 0


def test_a_generator_keeps_its_cache_if_the_disk_has_nothing_for_it(llama, start):
    run = start()
    run.all(asking(llama, PROMPT[: PAGE + 9]))
    generator = run.add(asking(llama))
    admit(run.scheduler.generators, run.scheduler.memory, max_running=1)
    cache = generator.cache
    assert generator.is_loading_prefix
    while generator.is_loading_prefix:
        run.step()
    assert generator.cache is cache
    run.finish()
    assert run.reply(generator).cached_tokens >= PAGE


def test_a_prefix_that_memory_has_lost_comes_back(llama, start):
    run = start(memory=cache_bytes(llama, 5 * PAGE))
    run.all(asking(llama))
    run.all(asking(llama, random_tokens(len(PROMPT), seed=1)))
    assert cached_tokens(run, asking(llama)) == 4 * PAGE


def test_a_load_does_not_evict_the_part_of_its_prefix_that_memory_still_has(tiny, start):
    backend = load(tiny("gemma3"))
    asked = asking(backend, random_tokens(7 * PAGE + 9))
    run = start(memory=cache_bytes(backend, 10 * PAGE), step_tokens=PAGE)
    run.all(asked)
    for seed in (1, 2):
        run.all(asking(backend, random_tokens(2 * PAGE, seed)))
    assert cached_tokens(run, asked) == 7 * PAGE


def test_what_memory_holds_is_neither_read_nor_written_again(llama, start, monkeypatch):
    run = start()
    run.all(asking(llama))
    calls = []
    monkeypatch.setattr(PageFiles, "read", lambda *_: calls.append("read"))
    monkeypatch.setattr(PageFiles, "write", lambda *_: calls.append("write"))
    assert cached_tokens(run, asking(llama)) == len(PROMPT) - 1
    assert calls == []


@pytest.mark.parametrize(
    "other", [{"tenant": "another key"}, {"disk_key": "another model"}, {"scores_prompt": True}]
)
def test_others_find_nothing(llama, start, other):
    start().all(asking(llama))
    assert cached_tokens(start(), asking(llama, **other)) == 0


def test_another_picture_with_the_same_tokens_resumes_only_before_it(llama, start):
    tower = NoiseTower(DECODER["hidden_size"], bidirectional=False)
    rows = range(PAGE + 3, PAGE + 20)
    prompt = [ROW_TOKEN if at in rows else token for at, token in enumerate(PROMPT)]
    cat, dog = (asking(llama, prompt, pictures=[tower.picture(p, rows)]) for p in ("cat", "dog"))
    start().all(cat)
    assert cached_tokens(start(), cat) == 4 * PAGE
    assert cached_tokens(start(), dog) == PAGE


def flip_a_bit(path, _):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize(
    "damage",
    [
        flip_a_bit,
        lambda path, _: path.write_bytes(b""),
        lambda path, _: path.write_bytes(path.read_bytes()[:-4]),
        lambda path, _: path.write_bytes(bytes(path.stat().st_size)),
        lambda path, other: shutil.copy(other, path),
        lambda path, _: path.unlink(),
    ],
)
def test_a_damaged_file_costs_only_time_and_is_replaced(llama, start, folder, damage):
    start().all(asking(llama))
    first, _, third, _ = files_in_order(folder)
    damage(third, first)
    assert cached_tokens(start(), asking(llama)) == 2 * PAGE
    assert cached_tokens(start(), asking(llama)) == 4 * PAGE


def test_the_folder_is_bounded_and_loses_the_ends_of_the_oldest_prefixes(llama, start, folder):
    size = int(6.5 * cache_bytes(llama, PAGE))
    newer = asking(llama, random_tokens(len(PROMPT), seed=1))
    for asked in (asking(llama), newer):
        start(size).all(asked)
        assert sum(path.stat().st_size for path in folder.iterdir()) <= size
    assert cached_tokens(start(size), newer) == 4 * PAGE
    assert cached_tokens(start(size), asking(llama)) == 2 * PAGE


def test_only_its_owner_can_read_it(llama, start, folder):
    folder.chmod(0o755)
    assert stat.S_IMODE(private_folder(folder.parent).stat().st_mode) == 0o700
    start().all(asking(llama))
    assert {stat.S_IMODE(path.stat().st_mode) for path in folder.iterdir()} == {0o600}


def test_a_tilde_that_no_shell_has_expanded_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    assert private_folder(Path("~/kept")).parent == tmp_path / "kept"


def test_it_can_be_deleted_while_the_server_runs(llama, start, folder):
    run = start()
    run.all(asking(llama))
    shutil.rmtree(folder)
    run.all(asking(llama))
    assert cached_tokens(start(), asking(llama)) == 4 * PAGE


def test_a_full_disk_gives_one_warning(llama, start, folder, monkeypatch, caplog):
    monkeypatch.setattr(page_files, "KEPT_FREE", 2**62)
    assert cached_tokens(start(), asking(llama)) == 0
    assert [r.message.split(": ")[-1] for r in caplog.records] == ["the disk is nearly full"]
    assert not any(folder.iterdir())


@pytest.mark.parametrize("copy", ["download", "upload"])
def test_a_copy_that_fails_costs_only_time(llama, start, monkeypatch, caplog, copy):
    monkeypatch.setattr(CpuPageStore, copy, lambda *_: 1 / 0)
    start().all(asking(llama))
    assert cached_tokens(start(), asking(llama)) == 0
    assert "ZeroDivisionError" in caplog.text


@pytest.fixture
def stall(monkeypatch):
    """Makes a method of the files wait for the event that it returns."""
    release = threading.Event()

    def stall(name):
        method = getattr(PageFiles, name)
        monkeypatch.setattr(PageFiles, name, lambda *a: release.wait(30) and method(*a))
        return release

    yield stall
    release.set()


def test_others_go_on_while_a_prefix_is_read(llama, start, stall):
    start().all(asking(llama))
    run = start()
    release = stall("read")
    loading = run.add(asking(llama))
    other = run.add(asking(llama, "Hi", disk_key=""))
    for _ in range(4):
        run.step()
    assert (run.reply(other).finish, run.events[loading]) == ("length", [])
    release.set()
    run.finish()
    assert run.reply(loading).cached_tokens == 4 * PAGE


@pytest.mark.parametrize("method", ["touch", "read"])
def test_a_disk_that_hangs_is_given_up(llama, start, stall, monkeypatch, caplog, method):
    start().all(asking(llama))
    monkeypatch.setattr(disk_prefix, "PATIENCE", 0.02)
    stall(method)
    assert cached_tokens(start(), asking(llama)) == 0
    assert "does not answer" in caplog.text


def test_a_disk_that_hangs_is_waited_for_only_once(llama, start, stall, monkeypatch, caplog):
    start().all(asking(llama))
    monkeypatch.setattr(disk_prefix, "PATIENCE", 0.02)
    release = stall("touch")
    run = start()
    for seed in (1, 2, 3):
        run.all(asking(llama, random_tokens(len(PROMPT), seed)))
    assert caplog.text.count("does not answer") == 1

    monkeypatch.setattr(disk_prefix, "PATIENCE", 30)
    release.set()
    wait_until(lambda: not run.scheduler.memory.disk.is_stalled)
    assert cached_tokens(run, asking(llama)) == 4 * PAGE


@pytest.mark.parametrize("added", [0, 20])
def test_a_prompt_waits_for_no_disk_if_memory_has_all_its_whole_pages(llama, start, stall, added):
    run = start()
    run.all(asking(llama))
    stall("touch")
    generator = run.add(asking(llama, PROMPT + random_tokens(added)))
    run.step()
    assert run.events[generator]


def test_the_choices_of_a_prompt_write_its_pages_once(llama, start, monkeypatch):
    written = []
    write = PageFiles.write
    monkeypatch.setattr(PageFiles, "write", lambda *a: written.append(a[1]) or write(*a))
    run = start()
    for choice in range(4):
        run.add(replace(asking(llama), choice_index=choice, max_tokens=10 * choice + 1), "request")
    run.finish()
    assert len(written) == 4


def test_pages_that_wait_for_the_disk_hold_no_unloaded_model(llama, start, stall, monkeypatch):
    monkeypatch.setattr(disk, "BYTES_A_STEP", cache_bytes(llama, PAGE))
    stall("write")
    run = start()
    generator = run.add(asking(llama))
    while not generator.reply.finish:
        run.step()
    store = weakref.ref(run.scheduler.memory._stores[llama][0])
    run.scheduler.forget(llama)
    gc.collect()
    assert store() is None


def test_a_model_with_an_unloaded_ones_id_gives_it_no_pages(llama, start, stall, monkeypatch):
    monkeypatch.setattr(disk, "BYTES_A_STEP", cache_bytes(llama, PAGE))
    release = stall("write")
    run = start()
    for name in ("model", "another model"):
        run.scheduler.forget(llama)
        generator = run.add(asking(llama, disk_key=name))
        while not generator.reply.finish:
            run.step()
    release.set()
    run.finish()
    assert cached_tokens(start(), asking(llama)) == 2 * PAGE


def test_a_page_that_was_evicted_before_its_turn_is_not_saved(llama, start, stall, monkeypatch):
    """By then its memory holds another prompt's keys."""
    monkeypatch.setattr(disk, "BYTES_A_STEP", cache_bytes(llama, PAGE))
    release = stall("write")
    run = start(memory=cache_bytes(llama, 5 * PAGE))
    generators = [run.add(asking(llama, random_tokens(len(PROMPT), seed))) for seed in (0, 1)]
    while not generators[1].reply.finish:
        run.step()
    release.set()
    run.finish()
    assert cached_tokens(start(), generators[0].job) == 2 * PAGE
    assert cached_tokens(start(), generators[1].job) == 4 * PAGE
