import json
import shutil

import pytest

from backends.protocol import LoadError
from backends.system.hardware import Hardware
from gateway.catalog.catalog import Catalog, Entry, load_catalog
from gateway.engine.job import Sampling
from gateway.errors import RequestError
from gateway.requests.plan import plan
from gateway.requests.request import CompletionInput, GenerationRequest, SamplingOptions
from gateway.settings import Settings
from gateway.translation.languages import Detector
from tests.support.engines import ROOMY

NAMES = ["acme/First", "acme/gpt-4o", "one/Twin", "two/Twin"]
CATALOG = Catalog([Entry(name, "chat", 0, None) for name in NAMES], ROOMY, Hardware(1), Settings())


@pytest.mark.parametrize("name", [None, "", "default", "gpt-3.5-turbo", "claude-sonnet-4", "FIRST"])
def test_these_names_mean_the_default(name):
    assert CATALOG.find(name).name == "acme/First"


@pytest.mark.parametrize("name", ["gpt-4o", "ACME/GPT-4O"])
def test_a_served_name_beats_an_alias(name):
    assert CATALOG.find(name).name == "acme/gpt-4o"


@pytest.mark.parametrize("name", ["gpt-oss-20b", "gpt-j-6b", "gpt-neox", "gpt2", "llama", "twin"])
def test_any_other_name_is_not_found(name):
    with pytest.raises(RequestError, match="acme/First, acme/gpt-4o") as refused:
        CATALOG.find(name)
    assert refused.value.status == 404


@pytest.fixture
def folder(tiny, tmp_path):
    return shutil.copytree(tiny("llama"), tmp_path / "copy")


def load(folder, **settings):
    return load_catalog([str(folder)], Settings(**settings)).models[0]


def amend(path, **entries):
    path.write_text(json.dumps(json.loads(path.read_text()) | entries))


def test_flags_beat_the_generation_config_which_beats_the_api(folder):
    amend(folder / "generation_config.json", temperature=0.3, top_p=0.5, top_k=7)
    want = Sampling(temperature=0.3, top_p=0.9, top_k=7, repetition_penalty=1.2, repeat_last_n=8)
    assert load(folder, top_p=0.9, repeat_penalty=1.2, repeat_last_n=8).sampling == want


def test_tokens_that_the_generation_config_bans_stay_banned_beside_a_requests_bias(folder, caplog):
    bans = {"suppress_tokens": [7, 9, 99_999], "bad_words_ids": [[8], [1, 2]]}
    amend(folder / "generation_config.json", **bans, no_repeat_ngram_size=3, num_beams=1)
    options = SamplingOptions(logit_bias={"9": 1.0, "10": 2.0})
    request = GenerationRequest(CompletionInput(["a"]), "prompt", sampling=options)
    (job,) = plan(request, load(folder), "", Detector()).jobs
    assert job.sampling.logit_bias == {7: -100, 8: -100, 9: 1, 10: 2}
    assert "its default no_repeat_ngram_size and bad_words_ids of several tokens" in caplog.text


def test_end_ids_are_the_union_of_all_sources(folder):
    amend(folder / "config.json", eos_token_id=10)
    amend(folder / "generation_config.json", eos_token_id=[11, 12])
    assert load(folder).vocabulary.end_ids == {10, 11, 12, 256}


def test_what_the_template_writes_after_a_reply_is_an_end_token(folder):
    template = "{% for m in messages %}{{ m.content }}<|turn|>{% endfor %}"
    amend(folder / "tokenizer_config.json", chat_template=template)
    vocabulary = load(folder).vocabulary
    assert vocabulary.end_ids == {256, vocabulary.find("<|turn|>")}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_template_file_overrides_the_models_own(folder, tmp_path, encoding):
    path = tmp_path / "mine.jinja"
    path.write_text("é{{ messages }}", encoding=encoding)
    assert load(folder, chat_template=path).template.source == "é{{ messages }}"


def test_the_context_shrinks_to_the_memory_and_says_so(folder, caplog):
    memory = load(folder).cache_bytes(128)
    assert load(folder, cache_memory=memory).context == 128
    assert "holds 128 tokens" in caplog.text
    with pytest.raises(LoadError, match="lower --context-length"):
        load(folder, cache_memory=memory, context_length=200)


def test_a_context_over_the_models_limit_is_refused(folder):
    with pytest.raises(LoadError, match="513 is over its limit of 512"):
        load(folder, context_length=513)


def shard(folder):
    return min(folder.glob("*.safetensors"))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda f: shard(f).unlink(), "the shard model-00001"),
        (lambda f: shard(f).write_bytes(shard(f).read_bytes()[:-9]), "not a whole safetensors"),
        (lambda f: (f / "model.safetensors.index.json").unlink(), "--revision"),
        (lambda f: (f / "config.json").write_text("{"), "config.json is not valid JSON"),
        (lambda f: (f / "tokenizer.json").write_text("{"), "tokenizer does not load"),
        (lambda f: amend(f / "config.json", hidden_size=64), "the config needs"),
        (lambda f: amend(f / "config.json", num_hidden_layers=3), "lack the tensor"),
        (lambda f: amend(f / "config.json", model_type="novel"), "model type 'novel'"),
        (lambda f: amend(f / "config.json", model_type="recurrent_gemma"), "request state"),
        (lambda f: (f / "chat_template.jinja").write_text("{% if %}"), "template is broken"),
    ],
)
def test_a_damaged_model_gives_one_clear_line(folder, damage, message):
    damage(folder)
    with pytest.raises(LoadError, match=message) as refused:
        load(folder)
    assert "\n" not in str(refused.value)


def catalog_of(origins):
    """`origins` maps each served name to the name that its model has without an alias."""
    entries = [
        Entry(name, "chat", 0, None, original_name=origin) for name, origin in origins.items()
    ]
    return Catalog(entries, ROOMY, Hardware(1), Settings())


@pytest.mark.parametrize("served", [("acme/Base", "quick"), ("quick", "acme/Base")])
@pytest.mark.parametrize(
    ("asked", "found"), [("acme/base", "acme/Base"), ("BASE", "acme/Base"), ("quick", "quick")]
)
def test_a_model_served_twice_answers_to_both_names(served, asked, found):
    assert catalog_of(dict.fromkeys(served, "acme/Base")).find(asked).name == found


@pytest.mark.parametrize(
    ("origins", "asked", "found"),
    [
        ({"old": "acme/Base", "acme/Base": "acme/Next"}, "acme/Base", "acme/Base"),
        ({"old": "acme/Base", "mine/Base": "acme/Next"}, "base", "mine/Base"),
        ({"local": "Base", "acme/Base": "acme/Base"}, "base", "acme/Base"),
        ({"acme/Base": "acme/Base", "base": "acme/Next"}, "base", "base"),
    ],
)
def test_a_served_name_beats_another_models_origin_or_short_name(origins, asked, found):
    assert catalog_of(origins).find(asked).name == found


@pytest.mark.parametrize("asked", ["acme/Base", "base"])
def test_an_origin_reaches_its_alias_unless_it_has_two(asked):
    assert catalog_of({"first": "acme/Other", "quick": "acme/Base"}).find(asked).name == "quick"
    with pytest.raises(RequestError, match="fits several models"):
        catalog_of({"quick": "acme/Base", "exact": "acme/Base"}).find(asked)
