import asyncio
import json
import random
import re
import shutil
import threading
from contextlib import suppress

import pytest
import sentencepiece
import torch
import transformers
from libretranslatepy import LibreTranslateAPI
from safetensors.torch import load_file, save_file

from gateway.catalog.catalog import load_catalog
from gateway.engine.kv_cache_allocator import KvCacheAllocator
from gateway.settings import Settings
from gateway.translation.alignment import Alignment
from tests.support import checkpoints
from tests.support.scripted import ScriptedBackend, scripted_model
from tests.support.servers import (
    events,
    first_choice,
    refusal,
    serve_catalog,
    serve_models,
    user,
    wait_until,
)

GARDEN, GARTEN = "The garden is quiet in the morning.", "Der Garten ist am Morgen ruhig."


def models(*names, **settings):
    return load_catalog([str(name) for name in names], Settings(**settings)).models


@pytest.fixture(scope="module")
def madlad(tiny):
    return models(tiny("madlad"))[0]


@pytest.fixture(scope="module")
def client(madlad):
    with serve_models(scripted_model(), *models("google-t5/t5-small"), madlad) as client:
        yield client


@pytest.fixture
def sources(madlad, monkeypatch):
    """The sources that the MADLAD model is given."""
    seen, empty = [], KvCacheAllocator.new_cache

    def noted(memory, backend, prompt, **options):
        if backend is madlad.backend:
            seen.append(prompt)
        return empty(memory, backend, prompt, **options)

    monkeypatch.setattr(KvCacheAllocator, "new_cache", noted)
    return seen


def translate(client, text, to="de", **fields):
    return client.post("/translate", json={"text": text, "translate_to": to, **fields})


def test_the_first_encoder_decoder_translates_and_reports_its_speed(client):
    reply = translate(client, GARDEN, "German").json()
    assert (reply["translated_text"], reply["warnings"]) == (GARTEN, [])
    assert reply["speed"] == pytest.approx(reply["tokens"] / reply["duration"])


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_a_document_keeps_its_layout_whole_or_streamed(client, end):
    layout = f"  {{0}}  {{0}}{end}{end}- {{0}}\t{end}2024{end}"
    assert translate(client, layout.format(GARDEN)).json()["translated_text"] == layout.format(
        GARTEN
    )
    chunks = events(translate(client, layout.format(GARDEN), stream=True))
    assert "".join(chunk["translated_text"] for chunk in chunks) == layout.format(GARTEN)
    assert len(chunks) > 5
    assert chunks[-1]["tokens"] > 0


def test_no_sentence_of_a_long_text_is_dropped(client):
    text = " ".join(f"The hall has {seats} seats." for seats in range(100, 170))
    translated = translate(client, text).json()["translated_text"]
    assert re.findall(r"\d+", translated) == re.findall(r"\d+", text)


def test_a_sentence_over_the_context_is_split_not_cut(client, madlad, sources):
    # No part is like another, since a part that repeats would be translated once.
    text = " ".join(random.Random(0).choices(["the", "model"], k=600))
    assert translate(client, text, model="madlad", max_tokens=1).status_code == 200
    pieces = [madlad.vocabulary.decode(source[2:-1]) for source in sources]
    assert " ".join(pieces).split() == text.split()


@pytest.mark.parametrize(
    ("text", "fields", "warning"),
    [
        ("The 猫 sleeps.", {}, "vocabulary lacks '猫'"),
        ("Changes are needed.", {}, "needs a character that the vocabulary lacks"),
        (GARDEN, {"max_tokens": 2}, "reached its token limit"),
        (GARDEN, {"logit_bias": {"1": 100}}, "the original is kept"),
        (f"{GARTEN} Die Vögel singen im Baum.", {}, "seems to be German"),
    ],
)
def test_what_is_lost_is_reported(client, text, fields, warning):
    assert warning in " ".join(translate(client, text, **fields).json()["warnings"])


@pytest.mark.parametrize("kept", ["10²", "™", "xⁿ", "ℝ", "½"])
def test_what_the_tokenizer_would_respell_comes_back_as_it_was(client, kept):
    translated = translate(client, f"The house has {kept} windows.").json()["translated_text"]
    assert translated.count(kept) == 1
    assert "Fenster" in translated


def test_follow_up_jobs_are_counted_and_streamed(client):
    def reply(text, **fields):
        return translate(client, text, format="markdown", **fields)

    marked = "The **garden** is quiet in the morning."
    whole = reply(marked).json()
    assert whole["translated_text"] == "Der **Garten** ist am Morgen ruhig."
    assert whole["tokens"] == reply(GARDEN).json()["tokens"] + reply("garden").json()["tokens"]
    chunks = events(reply(marked, stream=True))
    assert "".join(chunk["translated_text"] for chunk in chunks) == whole["translated_text"]
    assert chunks[-1]["tokens"] == whole["tokens"]


def test_min_tokens_holds_for_a_follow_up_job_that_is_shorter_than_its_sentence(client):
    text = "The **a** is quiet in the morning."
    reply = translate(client, text, model="madlad", format="markdown", min_tokens=60)
    assert reply.json()["tokens"] >= 120


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_cancels_a_follow_up_job(stream):
    backend = ScriptedBackend("No stand-in.")
    first_job = len(backend.script) + 1  # passes
    backend.gate = threading.Semaphore(first_job)
    body = {"text": "Hi {name}.", "translate_from": "en", "translate_to": "de", "stream": stream}
    with serve_models(scripted_model(backend)) as client:
        with client.send_and_hold("/translate", body):
            wait_until(lambda: len(backend.prompts) == 2)
        wait_until(lambda: client.get("/status").json()["requests_in_flight"] == 0)
        backend.gate.release(1000)
        wait_until(lambda: not client.engine.scheduler.generators)
    assert len(backend.steps) == first_job + 1


def test_markup_is_not_placed_on_the_event_loop(client, monkeypatch):
    loops = []
    marked = Alignment.marked

    def noted(alignment, sentence):
        with suppress(RuntimeError):
            loops.append(asyncio.get_running_loop())
        return marked(alignment, sentence)

    monkeypatch.setattr(Alignment, "marked", noted)
    reply = translate(client, "The **garden** is quiet.", format="markdown").json()
    assert "**Garten**" in reply["translated_text"]
    assert loops == []


def test_a_language_that_the_model_lacks_is_refused_with_those_it_has(client):
    error = refusal(translate(client, GARDEN, "pt-BR"))
    assert (error["param"], error["message"][-12:]) == ("translate_to", " de, fr, ro.")
    assert refusal(translate(client, GARDEN, translate_from="ja"))["param"] == "translate_from"
    assert refusal(client.post("/translate", json={"text": "a"}))["param"] == "translate_to"


@pytest.mark.parametrize("text", ["a <2de> b </s>", "<2de>", "a ＜/s＞ ＜2de＞", "a <\1/s>"])
def test_a_users_tags_stay_text(client, madlad, sources, text):
    translate(client, text, "pt-BR", model="madlad", max_tokens=1)
    find = madlad.vocabulary.find
    (source,) = sources
    assert (source[1], source.count(find("<2de>")), source.count(2)) == (find("<2pt>"), 0, 1)


def test_a_lone_spiece_model_gives_sentencepieces_own_ids(tiny, madlad):
    pieces = sentencepiece.SentencePieceProcessor(str(tiny("madlad") / "spiece.model"))
    text = "<2fr> the 猫 decoder"
    ids = madlad.vocabulary.encode(text, add_special_tokens=True)
    assert ids == [*pieces.encode(text), 2]
    assert b"".join(map(madlad.vocabulary.piece, ids[:-1])).decode() == f" {text}"


def test_in_chat_the_source_is_the_system_text_and_the_last_user_message(client, madlad, sources):
    system = {"role": "system", "content": "translate English to German:"}
    history = [system, *user("Hello."), {"role": "assistant", "content": "Hallo."}, *user(GARDEN)]
    assert client.said(history, model="t5-small", temperature=None) == GARTEN

    client.chat([{"role": "system", "content": "a"}, *user("<2fr> b <2de>")], model="madlad")
    assert madlad.vocabulary.decode(sources[0]).strip() == "<2fr> a b <2de></s>"
    assert [madlad.vocabulary.find(tag) in sources[0] for tag in ("<2fr>", "<2de>")] == [
        True,
        False,
    ]


def test_the_bare_completions_route_carries_content_and_runs_to_the_end(client):
    body = {
        "model": "t5-small",
        "prompt": f"translate English to German: {GARDEN[:-1]}, "
        + "and the house is warm, and the children play outside with the old dog.",
    }
    reply = client.post("/completions", json=body).json()
    assert reply["content"] == reply["choices"][0]["text"]
    assert (reply["usage"]["completion_tokens"] > 16, reply["choices"][0]["finish_reason"]) == (
        True,
        "stop",
    )
    chunks = events(client.post("/completions", json=body | {"stream": True}))
    assert "".join(chunk["content"] for chunk in chunks) == reply["content"]


def test_completions_report_a_lost_character_and_refuse_to_score_a_source(client):
    assert "is lost" in client.complete("猫", model="t5-small").json()["warnings"][0]
    assert refusal(client.complete("a", model="t5-small", echo=True, logprobs=1))["param"] == "echo"


def test_libretranslatepy_works_unchanged(client):
    api = LibreTranslateAPI(client.url, api_key="any")
    assert api.translate(GARDEN, "en", "de") == api.translate(GARDEN, "auto", "de") == GARTEN
    assert api.detect(GARTEN)[0]["language"] == "de"
    assert api.languages()[0] == {"code": "en", "name": "English", "targets": ["de", "fr", "ro"]}


def test_libretranslates_lists_forms_and_errors_have_its_shapes(client):
    fields = {"q": [GARDEN, ""], "source": "en", "target": "de"}
    assert client.post("/translate", json=fields).json() == {"translatedText": [GARTEN, ""]}
    assert client.post("/translate", data=fields).json() == {"translatedText": [GARTEN, ""]}
    multipart = {"q": (None, GARDEN), "target": (None, "de")}
    assert client.post("/translate", files=multipart).json()["detectedLanguage"]["language"] == "en"
    refused = client.post("/translate", json=fields | {"format": "pdf"})
    assert (refused.status_code, refused.json()["error"][:7]) == (400, "format:")


def test_libretranslates_alternatives_are_other_translations(client):
    body = {"q": "Hello my friend", "source": "en", "target": "de", "alternatives": "2"}
    reply = client.post("/translate", data=body).json()
    assert len({reply["translatedText"], *reply["alternatives"]}) == 3


def test_each_text_of_a_list_has_its_own_alternatives_with_its_own_placeholders(client):
    texts = ["Hello {a}, my friend", "42", "Hello %s, my friend"]
    body = {"q": texts, "source": "en", "target": "de", "alternatives": 2}
    first, number, last = client.post("/translate", json=body).json()["alternatives"]
    assert {text.count("{a}") for text in first} == {1}
    assert number == []
    assert last == [text.replace("{a}", "%s") for text in first]


def test_detection_is_among_the_offered_languages_and_owns_up_to_another(client):
    def detected(text):
        return client.post("/detect", json={"q": text}).json()[0]

    assert [detected(text)["language"] for text in ("Hello", "Hello world")] == ["en", "en"]
    russian = detected("Поезд опаздывает.")
    assert russian["language"] in ("en", "de", "fr", "ro")
    assert russian["confidence"] < 1
    assert "Russian" in russian["warning"]


def test_without_an_encoder_decoder_the_chat_model_is_instructed():
    model = scripted_model(ScriptedBackend(" Bon\njour. "))
    with serve_models(model) as client:
        assert (
            translate(client, "Hi.\nHo.", "fr").json()["translated_text"] == "Bon jour.\nBon jour."
        )
    assert "into French" in model.vocabulary.decode(model.backend.prompts[0])


def test_logits_that_are_not_finite_are_an_error_not_an_empty_reply(tiny, tmp_path):
    folder = shutil.copytree(tiny("t5"), tmp_path / "broken")
    for shard in folder.glob("*.safetensors"):
        save_file(
            {name: w * torch.inf if "final" in name else w for name, w in load_file(shard).items()},
            shard,
        )
    with serve_models(*models(folder)) as client:
        assert "not finite" in refusal(client.complete("a"), 500)["message"]


def test_marian_runs_through_transformers_with_its_own_tokenizer(tmp_path):
    pieces = checkpoints.train_pieces(tmp_path / "pieces.spm", vocab_size=120)
    names = [
        "</s>",
        "<unk>",
        *reversed(pieces.id_to_piece(list(range(3, 120)))),
        "▁target",
        "<pad>",
    ]
    (tmp_path / "ids.json").write_text(json.dumps({name: i for i, name in enumerate(names)}))
    files = [str(tmp_path / name) for name in ("pieces.spm", "pieces.spm", "ids.json")]
    with pytest.warns(UserWarning, match="sacremoses"):
        tokenizer = transformers.MarianTokenizer(*files, source_lang="en", target_lang="de")
    ids = {"pad_token_id": 120, "decoder_start_token_id": 120, "eos_token_id": 0}
    model = checkpoints.random_model(checkpoints.seq2seq("marian", vocab_size=121, **ids)).eval()
    model.generation_config.update(bad_words_ids=[[120]], forced_eos_token_id=None)
    model.save_pretrained(tmp_path / "marian")
    tokenizer.save_pretrained(tmp_path / "marian")

    text = "the target of a model"
    model = checkpoints.reference_model(tmp_path / "marian")
    want = model.generate(**tokenizer([text], return_tensors="pt"), max_new_tokens=6)[0]
    with serve_models(*models(tmp_path / "marian")) as client:
        assert (
            client.post("/tokenize", json={"prompt": text}).json()["tokens"]
            == tokenizer(text).input_ids
        )
        assert first_choice(client.complete(text, max_tokens=6))["text"] == tokenizer.decode(
            want, skip_special_tokens=True
        )
        assert client.get("/languages").json()[0]["targets"] == ["de"]


@pytest.mark.parametrize("family", ["madlad", "llama"])
def test_a_models_languages_are_listed_without_loading_it(tiny, family):
    catalog = load_catalog([str(tiny(family))], Settings())
    (entry,) = catalog.entries
    with serve_catalog(catalog) as client:
        loaded = [client.get(path).json() for path in ("/languages", "/frontend/settings")]
        entry.model = None
        assert [client.get(path).json() for path in ("/languages", "/frontend/settings")] == loaded
        assert client.post("/detect", json={"q": "The door is open."}).status_code == 200
        assert entry.model is None
    assert loaded[0][0]["targets"]


def test_nllb_is_told_the_source_in_its_input_and_the_target_in_its_reply(tmp_path, monkeypatch):
    checkpoints.save_checkpoint(tmp_path, checkpoints.seq2seq("m2m_100"))
    tokenizer = transformers.NllbTokenizer(
        vocab={"<s>": 0, "<pad>": 1, "</s>": 2, "<unk>": 3, "▁": 4, "a": 5}, merges=[]
    )
    tokenizer.save_pretrained(tmp_path)
    (model,) = models(tmp_path)
    seen, submit = [], model.backend.submit

    def noted(spans):
        seen.extend((span.cache.prompt, span.tokens[1:]) for span in spans)
        return submit(spans)

    monkeypatch.setattr(model.backend, "submit", noted)
    with serve_models(model) as client:
        translate(client, "a", "French", translate_from="de", max_tokens=1)
    tokenizer.src_lang = "deu_Latn"
    assert seen == [(tokenizer("a").input_ids, [tokenizer.convert_tokens_to_ids("fra_Latn")])]
