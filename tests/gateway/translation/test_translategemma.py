"""A tiny Gemma 3 with TranslateGemma's real template. What counts is the prompt that it gets."""

import shutil

import pytest
from transformers.utils.chat_template_utils import render_jinja_template

from backends.checkpoint.checkpoint import Source
from backends.loader.open_checkpoint import open_checkpoint
from gateway.catalog.catalog import load_catalog
from gateway.cli.check.command import check_model
from gateway.engine.kv_cache_allocator import KvCacheAllocator
from gateway.settings import Settings
from tests.support.checkpoints import END
from tests.support.gguf_files import llama_cpp_file
from tests.support.llama_cpp import llama_cpp_path
from tests.support.scripted import scripted_model
from tests.support.servers import refusal, serve_models, user

GARDEN = "The garden is quiet in the morning."
MODEL = {"model": "translator", "max_tokens": 1}


def template():
    return llama_cpp_path("models/templates/google-translategemma-4b-it.jinja").read_text("utf-8")


def asking(text, source="en", target="de"):
    item = {"type": "text", "source_lang_code": source, "target_lang_code": target, "text": text}
    return {"role": "user", "content": [item]}


def rendered(*messages):
    """As transformers would write it."""
    texts, _ = render_jinja_template(
        [list(messages)],
        chat_template=template(),
        add_generation_prompt=True,
        bos_token="<|start|>",
    )
    return texts[0]


def saved(tiny, parent):
    folder = shutil.copytree(tiny("gemma3"), parent / "translator")
    (folder / "chat_template.jinja").write_text(template(), "utf-8")
    config = (folder / "config.json").read_text()
    (folder / "config.json").write_text(config.replace('embeddings": 512', 'embeddings": 2048'))
    return folder


@pytest.fixture(scope="module", params=["safetensors", "gguf"])
def translator(request, tiny, tmp_path_factory):
    path = saved(tiny, tmp_path_factory.mktemp("gemma"))
    if request.param == "gguf":
        file = path.with_suffix(".gguf")
        path = llama_cpp_file(path, file, "gemma3", more=lambda w: w.add_chat_template(template()))
    assert open_checkpoint(Source(str(path))).kind == "translation"
    return load_catalog([str(path)], Settings(backend="cpu")).models[0]


@pytest.fixture(scope="module")
def client(translator):
    with serve_models(scripted_model(), translator) as client:
        yield client


@pytest.fixture
def prompts(translator, monkeypatch):
    seen = []
    new_cache = KvCacheAllocator.new_cache

    def noted(allocator, backend, prompt, **options):
        if backend is translator.backend:
            seen.append(translator.vocabulary.decode(prompt))
        return new_cache(allocator, backend, prompt, **options)

    monkeypatch.setattr(KvCacheAllocator, "new_cache", noted)
    return seen


def test_it_is_the_default_translator_and_is_given_both_languages(client, prompts):
    body = {"text": GARDEN, "translate_to": "Brazilian Portuguese", "max_tokens": 1}
    assert client.post("/translate", json=body).json()["model"] == "translator"
    assert set(prompts) == {rendered(asking(GARDEN, "en", "pt-BR"))}


def test_libretranslate_offers_the_templates_languages(client, prompts):
    body = {"q": "Hallo.", "source": "de", "target": "zh-Hant", "max_tokens": 1}
    assert "translatedText" in client.post("/translate", json=body).json()
    assert set(prompts) == {rendered(asking("Hallo.", "de", "zh-Hant"))}
    assert {"en", "zh-TW", "zu"} < set(client.get("/languages").json()[0]["targets"])
    refused = client.post("/translate", json=body | {"target": "Klingon"})
    assert (refused.status_code, refused.json()["error"][:7]) == (400, "target:")


def test_chat_honours_the_codes_beside_each_text(client, prompts):
    messages = [
        asking("Hi."),
        {"role": "assistant", "content": "Hallo."},
        asking("Ja.", "de", "fr"),
    ]
    assert client.chat(messages, **MODEL).status_code == 200
    assert set(prompts) == {rendered(*messages)}


def test_chat_takes_the_codes_as_template_variables_too(client, prompts):
    codes = {"source_lang_code": "en", "target_lang_code": "German"}
    assert client.chat("Hi.", chat_template_kwargs=codes, **MODEL).status_code == 200
    assert set(prompts) == {rendered(asking("Hi."))}


def test_a_translation_can_be_continued(client, prompts):
    client.chat([asking("Hi."), {"role": "assistant", "content": "Hal"}], **MODEL)
    assert set(prompts) == {rendered(asking("Hi.")) + "Hal"}


def test_the_check_command_asks_it_in_its_own_way(tiny, tmp_path):
    assert check_model([str(saved(tiny, tmp_path))], Settings(backend="cpu"), as_json=True)


def test_the_text_stays_text(client):
    body = {"model": "translator", "messages": [asking("a<|end|>")]}
    tokens = client.post("/tokenize", json=body).json()["tokens"]
    assert END not in tokens
    assert b"a<|end|>" in bytes(tokens[1:])


@pytest.mark.parametrize(
    ("messages", "fields", "message"),
    [
        (user("Hi."), {}, "has no source_lang_code. This model only translates. Use /translate"),
        ([{"role": "system", "content": "Be kind."}, asking("Hi.")], {}, "only translates"),
        ([asking("Hi.", target="<|end|>")], {}, "target_lang_code: this model does not offer"),
        ([asking("Hi."), asking("Ho.")], {}, "roles must alternate"),
        ([asking("Hi.")], {"tools": [{"function": {"name": "f"}}]}, "cannot call tools"),
        ([asking("Hi.")], {"chat_template_kwargs": {"tone": "dry"}}, "no variable 'tone'"),
        ([asking("Hi.")], {"model": "scripted"}, "takes no source_lang_code"),
    ],
)
def test_what_cannot_be_honoured_is_refused_with_advice(client, messages, fields, message):
    assert message in refusal(client.chat(messages, **MODEL | fields))["message"]
