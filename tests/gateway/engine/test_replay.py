"""Whatever goes on around a request, its reply is the one that it gets alone."""

import random
from collections import Counter
from dataclasses import replace
from functools import cache, partial

import pytest

from backends.cache.kv_cache import KvCache
from backends.cache.pool import PagePool
from backends.cache.tables import PageTable
from backends.checkpoint.checkpoint import Source
from backends.loader.load_mtp_head import load_mtp_head
from backends.loader.open_checkpoint import open_checkpoint
from backends.ops.protocol import Segment
from backends.ops.rope import Rope
from gateway.engine import constraint, prefix_reuse, sampling_state
from gateway.engine.disk import page_files
from gateway.engine.drafts.ngrams import NgramDrafter
from gateway.engine.generator import Generator
from gateway.engine.job import Sampling
from gateway.engine.limits import EngineLimits
from tests.support import engines
from tests.support.checkpoints import DECODER
from tests.support.contract import cache_bytes, load
from tests.support.encoders import ROW_TOKEN, NoiseTower, run_one_layer_a_step
from tests.support.engines import Run, agrees, alone, grammar, job, substance
from tests.support.hardware import BACKENDS
from tests.support.mtp import with_skilled_head
from tests.support.mutants import answer_every_span_as_the_first
from tests.support.pools import check_writes

DEVICES = [on for on in BACKENDS if on != "cpu"]


def on_devices(*families, slow=()):
    """`slow` lists the pairs that only an exhaustive run has."""
    return [
        pytest.param(on, family, marks=pytest.mark.exhaustive if (on, family) in slow else ())
        for family in families
        for on in DEVICES
    ]


def random_job(rng, backend, stems):
    stem = rng.choice(stems)
    prompt = stem[: rng.randint(1, len(stem))] + rng.choices(range(1, 256), k=rng.randint(0, 9))
    sampling = Sampling(
        temperature=rng.choice([0, 0.8, 1.5]),
        top_p=rng.choice([1, 0.9]),
        top_k=rng.choice([0, 30]),
        repetition_penalty=rng.choice([1, 1.3]),
        frequency_penalty=rng.choice([0, 0.5]),
    )
    scored = rng.random() < 0.15 and not backend.info.encoder_decoder
    # Without a seed, a request shares its passes on every backend. It is greedy, to be comparable.
    seeded = backend.info.batch_invariant or rng.random() < 0.5
    return job(
        backend,
        prompt,
        rng.randint(1, 25),
        sampling if seeded else Sampling(temperature=0),
        seed=rng.randrange(3),
        exact=seeded,
        logprobs=2,
        scores_prompt=scored,
        drafts=not backend.info.encoder_decoder,
        system_length=min(len(prompt), rng.choice([0, 70])),
    )


def repetitive_job(rng, backend, stems):
    """Its reply has few different tokens, so that drafts are made, and many of them miss."""
    plain = random_job(rng, backend, stems)
    sampling = replace(plain.sampling, logit_bias=dict.fromkeys((97, 98, 99), 30.0))
    draft_model = rng.choice([None, None, backend])
    return replace(
        plain, sampling=sampling, max_tokens=rng.randint(20, 40), draft_model=draft_model
    )


def constrained_job(grammars, rng, backend, stems):
    return replace(repetitive_job(rng, backend, stems), grammar=rng.choice([None, *grammars]))


def picture_job(tower, rng, backend, stems):
    """Many of these differ in nothing but a picture. The second picture has two runs."""
    plain = random_job(rng, backend, stems)
    prompt = list(stems[1][: rng.choice([100, 170, 170])])
    places = [[range(30, 100)], [range(120, 126), range(128, 140)]]
    pictures = []
    for runs in places:
        if runs[-1].stop <= len(prompt):
            pictures.append(tower.picture(rng.choice(["cat", "dog"]), *runs))
            for positions in runs:
                prompt[positions.start : positions.stop] = [ROW_TOKEN] * len(positions)
    return replace(plain, prompt=prompt, pictures=pictures, scores_prompt=False)


def run_picture_mixes(tiny, monkeypatch, family, on, count):
    run_one_layer_a_step(monkeypatch)
    deep_stack = 2 if family == "qwen3-vl" else 1
    tower = NoiseTower(deep_stack * DECODER["hidden_size"], bidirectional="gemma" in family)
    return run_mixes(tiny(family), count, on, partial(picture_job, tower))


def watch(backend, run, seen):
    """Checks each pass, and counts what the mix has exercised."""
    submit, evict = backend.submit, run.pool._evict_down_to
    ends, undrafted_ends = {}, {}

    def checked(spans):
        check_writes(spans)
        pages = [page for span in spans for table in span.cache.tables for page in table.pages]
        seen["passed pages"] += pages.count(None)
        seen["shared pages"] += sum(page.leases > 1 for page in pages if page)
        seen["shared passes"] += len(spans) > 1
        for span in spans:
            seen["missed drafts"] += span.position < ends.get(span.cache, 0)
            seen["accepted drafts"] += span.position > undrafted_ends.get(span.cache, span.end)
            ends[span.cache] = span.end
            drafted = span.tentative if len(span.tokens) > 1 else 0
            undrafted_ends[span.cache] = span.end - drafted
        return submit(spans)

    def counted(nbytes):
        before = run.pool.idle_bytes
        evict(nbytes)
        seen["evictions"] += run.pool.idle_bytes < before

    backend.submit, run.pool._evict_down_to = checked, counted


def run_a_mix(folder, seed, on="cpu", make_job=random_job, **limits):
    """Counts the replies that differ from their solo run, and what the mix has exercised."""
    rng = random.Random(seed)
    threads = rng.randint(1, 4)
    backend = load(folder, threads, on)
    run = Run(
        EngineLimits(
            memory=cache_bytes(backend, 256) * [1, 50, 2][seed % 3],
            step_tokens=rng.choice([7, 33, 256]),
            prefill_share=rng.choice([0.1, 0.25, 1]),
            max_running=rng.choice([3, 64]),
            **limits,
        )
    )
    seen = Counter()
    watch(backend, run, seen)
    stems = [rng.choices(range(1, 256), k=length) for length in (20, 200, 200)]
    generators = []
    for _ in range(14):
        generators.append(run.add(make_job(rng, backend, stems), request=rng.choice("abcdef")))
        for _ in range(rng.choice([0, 0, 1, 6])):
            run.step()
        if rng.random() < 0.2:
            rng.choice(generators).cancelled = True
    run.finish()
    assert run.pool.leased_bytes == 0

    # Only our own kernels promise the same bits for every thread count.
    fresh = load(folder, 1 if backend.info.batch_invariant else threads, on)
    kept = [generator for generator in generators if not generator.cancelled]
    assert len(kept) > 5
    for generator in kept:
        reply = run.reply(generator)
        solo = alone(replace(generator.job, backend=fresh, drafts=False))
        same = (
            substance(reply) == substance(solo)
            if generator.job.is_deterministic
            else agrees(reply, solo)
        )
        seen["differing"] += not same
        seen["cached tokens"] += reply.cached_tokens
    return seen


def run_mixes(folder, count, on="cpu", make_job=random_job):
    return sum((run_a_mix(folder, seed, on, make_job) for seed in range(count)), Counter())


@pytest.mark.parametrize(
    ("family", "mixes"),
    [
        ("llama", 20),
        ("qwen2", 10),
        ("mistral", 10),
        ("gemma3", 10),
        ("phi4mini", 10),
        ("madlad", 5),
        ("bart", 2),
        ("gpt2", 4),
        ("olmo3", 4),
        ("mamba", 2),
    ],
)
def test_each_reply_in_a_random_mix_equals_its_solo_run(tiny, caplog, family, mixes):
    seen = run_mixes(tiny(family), mixes)
    assert seen["differing"] == 0
    assert "failed" not in caplog.text
    if family not in ("madlad", "bart"):
        assert seen["cached tokens"] > 0
        assert seen["evictions"] > 0
    if family in ("qwen2", "mistral", "gemma3"):
        assert seen["passed pages"] > 0
    if family in ("llama", "qwen2", "gemma3"):
        assert seen["shared pages"] > 0


@pytest.mark.parametrize(
    ("on", "family"),
    [("cpu", family) for family in ("qwen3.5-moe", "lfm3", "gpt-oss", "gemma4", "gemma4-moe")]
    + on_devices("qwen3.5-moe", slow=[("mlx", "qwen3.5-moe")]),
)
def test_experts_and_recurrent_layers_replay_with_drafts_that_miss(tiny, caplog, on, family):
    # MLX drafts only for unseeded replies and from long matches, so its misses are rare.
    seen = run_mixes(tiny(family), 4 if on == "mlx" else 3, on, repetitive_job)
    assert seen["differing"] == 0
    assert "failed" not in caplog.text
    for exercised in ("missed drafts", "shared passes", "cached tokens", "evictions"):
        assert seen[exercised] > 0, exercised


@pytest.mark.parametrize(
    ("on", "family", "pictures"),
    [
        ("cpu", "qwen3.5", False),
        pytest.param("cpu", "qwen3.5-moe", True, marks=pytest.mark.exhaustive),
        *(pytest.param(on, "qwen3.5", False, marks=pytest.mark.exhaustive) for on in DEVICES),
    ],
)
def test_replies_replay_with_drafts_from_an_mtp_head(
    tiny, tmp_path, monkeypatch, caplog, on, family, pictures
):
    run_one_layer_a_step(monkeypatch)
    folder = with_skilled_head(tiny(family), tmp_path / "skilled")
    head_of = cache(partial(load_mtp_head, open_checkpoint(Source(str(folder)))))
    plain_job = partial(picture_job, NoiseTower(DECODER["hidden_size"])) if pictures else random_job

    def headed_job(rng, backend, stems):
        return replace(plain_job(rng, backend, stems), draft_model=head_of(backend))

    monkeypatch.setattr(NgramDrafter, "guess", lambda *_: [])
    seen = run_mixes(folder, 3, on, headed_job)
    assert seen["differing"] == 0
    assert "failed" not in caplog.text
    for exercised in ("accepted drafts", "missed drafts", "cached tokens", "evictions"):
        assert seen[exercised] > 0, exercised


@pytest.mark.parametrize("family", ["gemma3", "lfm3"])
def test_replies_under_a_grammar_replay_with_drafts(tiny, monkeypatch, caplog, family):
    monkeypatch.setattr(constraint, "DRAFT_TIMEOUT", 30)
    grammars = [grammar("regex", "(ab|ac|b|ca){50}"), grammar("regex", "([ab]{3}, then ){9}")]
    seen = run_mixes(tiny(family), 2, "cpu", partial(constrained_job, grammars))
    assert seen["differing"] == 0
    assert "failed" not in caplog.text
    assert seen["missed drafts"] > 0


@pytest.mark.exhaustive
@pytest.mark.parametrize("family", ["llama", "gemma3", "qwen3.5-moe"])
def test_a_mix_replays_from_the_prefixes_that_it_left_on_disk(
    tiny, tmp_path, monkeypatch, caplog, family
):
    def kept_job(*arguments):
        return replace(random_job(*arguments), disk_key="model")

    monkeypatch.setattr(page_files, "KEPT_FREE", 0)
    limits = {"prefix_folder": tmp_path, "prefix_folder_size": 2**30}
    cold, warm = (
        sum((run_a_mix(tiny(family), s, "cpu", kept_job, **limits) for s in range(3)), Counter())
        for _ in range(2)
    )
    assert cold["differing"] == warm["differing"] == 0
    assert warm["cached tokens"] > cold["cached tokens"]
    assert "is not used" not in caplog.text


def test_the_mixes_expose_a_state_that_keeps_a_missed_draft(tiny, monkeypatch):
    monkeypatch.setattr(KvCache, "advance_state", lambda *_: 0)
    monkeypatch.setattr(Segment, "state_end", Segment.end)
    assert run_a_mix(tiny("qwen3.5-moe"), 1, make_job=repetitive_job)["differing"]


@pytest.mark.parametrize(
    ("on", "family"),
    on_devices(
        *("qwen2", "gemma3", "phi4mini", "t5", "olmo3", "mamba"),
        slow=[("mlx", "gemma3"), ("torch", "mamba"), ("mlx", "olmo3")],
    ),
)
def test_on_other_backends_seeded_replies_replay_and_the_rest_agree(tiny, caplog, on, family):
    seen = run_mixes(tiny(family), 3, on)
    assert seen["differing"] == 0
    assert "failed" not in caplog.text
    assert seen["shared passes"] > 0 or family in ("olmo3", "mamba")
    assert seen["evictions"] > 0 or family == "t5"


@pytest.mark.parametrize(
    ("on", "family"),
    [("cpu", family) for family in ("llama", "gemma3", "gemma4", "qwen3-vl", "qwen3.5-moe")]
    + on_devices("gemma3", "qwen3-vl", slow=[("mlx", "gemma3")]),
)
def test_requests_that_differ_only_in_a_picture_replay(tiny, monkeypatch, caplog, on, family):
    seen = run_picture_mixes(tiny, monkeypatch, family, on, 3 if on == "cpu" else 2)
    assert seen["differing"] == 0
    assert "failed" not in caplog.text
    assert seen["cached tokens"] > 0


def test_the_mixes_expose_a_prefix_key_without_the_digest(tiny, monkeypatch):
    monkeypatch.setattr(prefix_reuse, "_digests_by_position", lambda job: {})
    assert run_picture_mixes(tiny, monkeypatch, "llama", "cpu", 2)["differing"]


def write_shared_pages(monkeypatch):
    monkeypatch.setattr(PagePool, "writable", lambda pool, page, position: page)


def write_shared_pages_unchecked(monkeypatch):
    """The replies themselves must show it too."""
    write_shared_pages(monkeypatch)
    monkeypatch.setitem(globals(), "check_writes", lambda spans: None)
    monkeypatch.setattr(engines, "check_counts", lambda scheduler: None)


def share_the_counter(monkeypatch):
    """Rotary positions come from a counter on the model."""
    cos_sin, counters = Rope.cos_sin, {}

    def counted(rope, position, count, long):
        start = counters.get(rope, 0) if position else 0
        counters[rope] = start + count
        return cos_sin(rope, start, count, long=long)

    monkeypatch.setattr(Rope, "cos_sin", counted)


def share_the_random_generator(monkeypatch):
    """One generator for all, seeded anew by each request that opens."""
    shared, opened = random.Random(), Generator.acquire_cache

    def open_and_seed(generator, memory):
        shared.seed(generator.job.seed)
        opened(generator, memory)

    monkeypatch.setattr(Generator, "acquire_cache", open_and_seed)
    monkeypatch.setattr(sampling_state, "draw", lambda *_: shared.random())


@pytest.mark.parametrize(
    "leak", [write_shared_pages_unchecked, share_the_counter, share_the_random_generator]
)
def test_the_mixes_expose_shared_state(tiny, monkeypatch, leak):
    leak(monkeypatch)
    assert any(run_a_mix(tiny("llama"), seed)["differing"] for seed in range(5))


@pytest.mark.parametrize("on", BACKENDS)
def test_the_mixes_expose_a_leak_between_the_rows_of_a_batch(tiny, monkeypatch, on):
    answer_every_span_as_the_first(monkeypatch)
    assert any(run_a_mix(tiny("qwen2"), seed, on)["differing"] for seed in range(3))


def test_the_mixes_expose_a_write_to_a_shared_page(tiny, monkeypatch, caplog):
    write_shared_pages(monkeypatch)
    with pytest.raises(AttributeError):  # the request has failed, so it has no reply to compare
        run_mixes(tiny("llama"), 3)
    assert "a shared page is written" in caplog.text or "written over" in caplog.text


def test_the_mixes_expose_a_page_that_is_never_given_back(tiny, monkeypatch):
    monkeypatch.setattr(PageTable, "release", lambda table, i: table.pages.__setitem__(i, None))
    with pytest.raises(AssertionError, match="has leaked"):
        run_a_mix(tiny("mistral"), 1)
