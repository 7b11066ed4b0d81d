"""A stored model is served under its own name, as its Modelfile has it."""

import asyncio
import base64
import fcntl
import io
from contextlib import contextmanager

import pytest
from PIL import Image

from backends.checkpoint.checkpoint import Source
from backends.loader.cached_models import cached_models
from backends.loader.open_checkpoint import open_checkpoint
from backends.protocol import LoadError
from gateway.catalog import unserved_name
from gateway.catalog.catalog import load_catalog
from gateway.cli import downloads
from gateway.engine.job import Sampling
from gateway.prompt.prompt import Conversation, Message
from gateway.requests.plan import plan
from gateway.requests.request import GenerationRequest, SamplingOptions, TranslationInput
from gateway.settings import ModelEntry, Settings
from gateway.translation.languages import Detector
from tests.backends.vision.test_mmproj import add_row_token, write_mmproj
from tests.support.checkpoints import END, TEMPLATE
from tests.support.gguf_files import llama_cpp_file
from tests.support.hub import REPOSITORY
from tests.support.servers import first_choice, refusal, serve_catalog
from tests.support.siglip_models import save_model

GO_TEMPLATE = "{{ range .Messages }}<|turn|>{{ .Role }}: {{ .Content }}<|end|>{{ end }}<|turn|>"
UNTRANSLATABLE = "{{ .Prompt | toTypeScriptType }}"


def load(*names, **settings):
    return load_catalog(names, Settings(**settings))


def job_of(model, *messages, **options):
    conversation = Conversation(messages or [Message("user", "Hi")])
    request = GenerationRequest(conversation, "messages", SamplingOptions(**options))
    return plan(request, model, "", Detector()).jobs[0]


def prompt_of(name, *messages, **settings):
    job = job_of(load(name, **settings).models[0], *messages)
    specials = ["<|end|>", "<|start|>", "<|turn|>"]
    return "".join(chr(token) if token < END else specials[token - END] for token in job.prompt)


@contextmanager
def serving(*names, **settings):
    with serve_catalog(load(*names, **settings)) as server:
        yield server


def state_of(folder):
    stats = {path: path.stat() for path in [folder, *folder.rglob("*")]}
    return {path: (s.st_size, s.st_ctime_ns, s.st_nlink) for path, s in stats.items()}


def test_stored_models_answer_as_their_file_does_and_their_folders_stay_untouched(
    ollama, lm_studio, weights, tiny, tmp_path
):
    ollama.add("llama3.2", weights)
    lm_studio.add("acme/Solo-GGUF/Solo-Q8_0.gguf", weights)
    lm_studio.add("acme/Apple-bf16", tiny("llama"))
    disk = ollama.folder.parent
    before = state_of(disk)

    with serving(str(weights), on_demand=True, prefix_folder=tmp_path / "prefixes") as server:
        served = [card["id"] for card in server.get("/v1/models").json()["data"]]
        assert served == ["m", "llama3.2:latest", "solo", "apple"]
        want = first_choice(server.chat(model="m"))["message"]
        for name in ("llama3.2", "LLAMA3.2:latest", "solo", "solo:latest", "solo@q8_0", "apple"):
            assert first_choice(server.chat(model=name))["message"] == want
        for path in filter(lambda path: path.is_file(), before):
            with path.open() as file:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    assert state_of(disk) == before


def test_a_stored_model_can_be_pulled_and_can_draft(ollama, weights, capsys):
    ollama.add("big:3b", weights)
    ollama.add("small:1b", weights, config={"renderer": "any"})
    downloads.pull([ModelEntry(model="big:3b")], Settings())
    assert "big:3b is ready" in capsys.readouterr().out
    assert load("big:3b", draft_model="small:1b").models[0].draft_model


def test_a_named_model_is_not_offered_a_second_time(ollama, weights):
    ollama.add("mine", weights)
    catalog = load("MINE", alias="pet", on_demand=True)
    assert [entry.name for entry in catalog.entries] == ["pet"]
    assert catalog.find("mine") is catalog.find("pet:latest") is catalog.entries[0]


def test_a_stored_model_takes_no_name_from_a_model_of_the_hubs(hub, ollama, lm_studio, weights):
    hub.files = {"model-Q8_0.gguf": weights.read_bytes()}
    ollama.add(f"hf.co/{REPOSITORY}:Q8_0", weights)
    ollama.add("m", weights)
    lm_studio.add("acme/M/m.gguf", weights)
    open_checkpoint(Source(f"{REPOSITORY}:Q8_0"))
    catalog = load(str(weights), on_demand=True)
    assert catalog.find("model:q8_0").name == f"{REPOSITORY}:Q8_0"
    assert catalog.find("m") is catalog.find("m:latest") is catalog.entries[0]
    assert len(catalog.entries) == 5
    assert all(catalog.find(entry.name) is entry for entry in catalog.entries)


def test_a_404_says_how_to_serve_the_name_and_no_error_has_a_path(ollama, weights, tmp_path):
    ollama.add("held:1b", weights)
    ollama.add("tuned", weights, adapter="data")

    def message(server, name, status=404):
        text = refusal(server.chat(model=name), status)["message"]
        assert "secret" not in text
        assert tmp_path.name not in text
        return text

    with serving(str(weights)) as server:
        assert "`stateroom serve held:1b`, or with --on-demand" in message(server, "held:1b")
        assert "`ollama pull qwen3:8b`" in message(server, "qwen3:8b")
        assert "`stateroom serve owner/repo:Q4_K_M`" in message(server, "hf.co/owner/repo:Q4_K_M")
        asked = server.post(
            "/v1/embeddings", json={"model": "text-embedding-3-small", "input": "a"}
        )
        assert "Ollama" not in refusal(asked, 404)["message"]
    with serving(on_demand=True) as server:
        assert "`stateroom pull ollama://tuned:latest` says why" in message(server, "tuned")
        blob = ollama.blob_of(weights)
        blob.write_bytes(bytes(blob.stat().st_size))
        assert "is not a GGUF file" in message(server, "held:1b", 503)


def test_the_advice_of_a_404_lists_the_stores_off_the_event_loop(weights, monkeypatch):
    loops = []

    def stored_models():
        loops.append(asyncio._get_running_loop())
        return []

    monkeypatch.setattr(unserved_name, "stored_models", stored_models)
    with serving(str(weights)) as server:
        assert server.chat(model="qwen3:8b").status_code == 404
        asked = {"model": "qwen3:8b", "q": "Hi", "source": "en", "target": "de"}
        assert server.post("/translate", json=asked).status_code == 404
    assert loops == [None, None]


def test_a_translation_is_asked_for_without_the_modelfiles_system_prompt_and_messages(
    ollama, weights
):
    ollama.add("plain", weights)
    ollama.add("pirate", weights, system="Arr", messages=[{"role": "user", "content": "Q"}])
    request = GenerationRequest(
        TranslationInput(["Hello."], "en", "de", "source", "target"), "text"
    )
    plain, pirate = (
        plan(request, model, "", Detector()).jobs[0] for model in load("plain", "pirate").models
    )
    assert pirate.prompt == plain.prompt


def test_a_modelfiles_system_prompt_and_messages_come_before_the_conversation(ollama, weights):
    examples = [{"role": "user", "content": "Q"}, {"role": "assistant", "content": "A"}]
    ollama.add("pirate", weights, system="Arr", messages=examples)
    rest = "<|turn|>user\nQ<|end|><|turn|>assistant\nA<|end|><|turn|>user\nHi<|end|>"
    assert f"<|turn|>system\nArr<|end|>{rest}" in prompt_of("pirate")
    own = prompt_of("pirate", Message("system", "Own"), Message("user", "Hi"))
    assert f"<|turn|>system\nOwn<|end|>{rest}" in own
    assert "Arr" not in own


def test_a_modelfiles_parameters_are_defaults_under_flags_and_requests(ollama, weights):
    sampling = {"temperature": 0.3, "top_k": 7, "min_p": 0.1, "presence_penalty": 1.5}
    others = {"repeat_penalty": 1.2, "stop": ["END"], "seed": 5, "num_ctx": 200, "num_predict": 9}
    ollama.add("tuned", weights, params=sampling | others)
    (model,) = load("tuned").models
    assert model.sampling == Sampling(
        **sampling, repetition_penalty=1.2, top_p=0.9, repeat_last_n=64
    )
    job = job_of(model)
    assert (model.context, job.max_tokens, job.seed, job.stops) == (200, 9, 5, ["END"])

    job = job_of(model, temperature=1.0, seed=6, stops=["OWN"])
    assert (job.sampling.temperature, job.seed, job.stops) == (1.0, 6, ["OWN"])
    (model,) = load("tuned", temperature=0.5, context_length=300, max_tokens=4).models
    assert (model.sampling.temperature, model.context, model.max_tokens) == (0.5, 300, 4)


def test_what_a_modelfile_has_that_is_not_applied_is_named(ollama, weights, caplog):
    harmless = {"num_gpu": 9, "typical_p": 1, "num_predict": -1}
    params = {"mirostat": 2, "top_p": 7, "temperature": "hot", "num_ctx": 9999, **harmless}
    ollama.add("odd", weights, params=params, draft="data")
    (model,) = load("odd").models
    for named in ("mirostat 2", "top_p 7", "temperature hot", "draft layer", "num_ctx of 9999"):
        assert named in caplog.text
    assert not any(name in caplog.text for name in harmless)
    assert (model.context, model.sampling.top_p) == (512, 0.9)


def test_show_tells_of_the_modelfile_before_the_model_is_loaded(ollama, weights):
    params = {"stop": ["END"], "num_ctx": 200}
    ollama.add("mine", weights, system="Arr", license="Free", params=params)
    with serving(on_demand=True) as server:
        shown = server.post("/api/show", json={"model": "mine"}).json()
    assert (shown["system"], shown["license"]) == ("Arr", "Free")
    assert shown["parameters"] == 'num_ctx 200\nstop "END"'
    assert shown["details"]["format"] == "gguf"


def test_a_go_template_writes_the_prompt_after_the_tokenizers_bos(ollama, weights, untemplated):
    ollama.add("bare", untemplated, template=GO_TEMPLATE)
    ollama.add("custom", weights, template=GO_TEMPLATE)
    assert prompt_of("bare") == "<|start|><|turn|>user: Hi<|end|><|turn|>"
    assert prompt_of("custom") == "<|turn|>user: Hi<|end|><|turn|>"


def test_the_files_own_template_is_used_with_a_warning_where_gos_would_lose_something(
    ollama, weights, tiny, tmp_path, caplog
):
    def with_tools(writer):
        writer.kv_data[0]["tokenizer.chat_template"].value = "{{ tools or '' }}" + TEMPLATE

    calls = llama_cpp_file(tiny("llama"), tmp_path / "calls.gguf", "llama", with_tools)
    ollama.add("calls", calls, template=GO_TEMPLATE)
    ollama.add("hard", weights, template=UNTRANSLATABLE)
    for name, reason in [("calls", "format for tools"), ("hard", "it uses toTypeScriptType")]:
        assert "<|turn|>user\nHi" in prompt_of(name)
        assert reason in caplog.text


@pytest.mark.parametrize(
    "layers",
    [{"template": UNTRANSLATABLE}, {"template": "{{ .Prompt }}", "config": {"renderer": "own"}}],
)
def test_a_model_whose_prompts_we_cannot_write_needs_a_template(
    ollama, untemplated, tmp_path, layers
):
    ollama.add("gpt-oss:20b", untemplated, **layers)
    assert "--chat-template" in cached_models()[0].refusal
    with pytest.raises(LoadError, match=r"--chat-template.*serve ggml-org/gpt-oss-20b-GGUF"):
        load("gpt-oss:20b")
    file = tmp_path / "chat.jinja"
    file.write_text(TEMPLATE)
    assert "<|turn|>user\nHi" in prompt_of("gpt-oss:20b", chat_template=file)


def test_a_model_with_no_template_at_all_is_a_base_model_and_says_so(ollama, untemplated, caplog):
    ollama.add("base", untemplated, template="{{ .Prompt }}")
    assert load("base").models[0].is_base_model
    assert "no chat template" in caplog.text


def test_a_stored_projector_is_the_models_tower(ollama, lm_studio, tiny, tmp_path):
    weights = llama_cpp_file(tiny("llama"), tmp_path / "w.gguf", "llama", add_row_token)
    tower = tmp_path / "tower.gguf"
    write_mmproj(save_model(tmp_path / "seeing", "idefics3"), tower)
    ollama.add("sees", weights, projector=tower, template=GO_TEMPLATE)
    ollama.add("blind", weights)
    lm_studio.add("acme/Eye-GGUF/Eye-Q8_0.gguf", weights)
    beside = lm_studio.add("acme/Eye-GGUF/mmproj-Other-Name-F16.gguf", tower)

    assert open_checkpoint(Source("eye")).mmproj == beside
    assert open_checkpoint(Source("blind")).vision is None
    assert open_checkpoint(Source("sees", mmproj="none")).vision is None
    assert open_checkpoint(Source("blind", mmproj=str(tower))).vision

    png = io.BytesIO()
    Image.new("RGB", (40, 40)).save(png, "PNG")
    url = f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"
    with serving("sees") as server:
        picture = {"type": "image_url", "image_url": {"url": url}}
        shown = server.chat([{"role": "user", "content": [picture]}]).json()
        plain = server.chat("").json()
    assert "warnings" not in shown
    assert shown["usage"]["prompt_tokens"] > plain["usage"]["prompt_tokens"]
