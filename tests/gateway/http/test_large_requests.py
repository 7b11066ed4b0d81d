"""Cost that would grow faster than the job, and work that would hold up the event loop."""

import asyncio
import base64
import json
import re
from urllib.parse import quote, unquote_to_bytes

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError
from pydantic_core import to_json

from gateway import data_encodings, reserved_texts
from gateway.catalog.catalog import Catalog
from gateway.dialects.openai.chat.decode import ChatBody
from gateway.dialects.shared import json_text
from gateway.http import json_cost
from gateway.http.body_parsing import BodyParser
from gateway.json_size import least_json_length
from gateway.prompt.prompt import Message, ToolCall
from gateway.prompt.results import with_results_linked
from gateway.reply.constraints import OutputFormat
from gateway.reply.limits import LONGEST_WORKED_OUT
from gateway.reserved_texts import ReservedTexts
from gateway.settings import Limits
from gateway.vocabulary import Vocabulary
from tests.support.scripted import ScriptedBackend, scripted_model
from tests.support.servers import first_choice, refusal, serve_models, user

SHOWS_ALL = (
    "{{ motto }}{% for m in messages %}<|turn|>{{ m.role }}{{ m.name }}\n"
    "{{ m.reasoning_content }}{{ m.content }}<|end|>{% endfor %}"
    "{% if add_generation_prompt %}<|turn|>assistant\n{% endif %}"
)
HUGE = "a " * 400_000
WIDE_IDS = ["wide JSON", "wide form", "wide part"]
JSON = st.recursive(
    st.integers() | st.text('au"\\[{, é'),
    lambda inner: st.lists(inner) | st.dictionaries(st.text('a"\\'), inner),
    max_leaves=8,
)


@pytest.fixture(scope="module")
def client():
    with serve_models(scripted_model(), max_json_cost=200_000) as client:
        yield client


def strings_in(value):
    match value:
        case str():
            return [value]
        case list() | dict():
            inner = [*value, *value.values()] if isinstance(value, dict) else value
            return [text for each in inner for text in strings_in(each)]
    return []


def cost_of_structure(value):
    match value:
        case str():
            return 32
        case list():
            return 34 + 3 * max(len(value) - 1, 0) + sum(map(cost_of_structure, value))
        case dict():
            return cost_of_structure(list(value.values())) + 33 * len(value)
    return len(str(value))


@given(JSON, st.integers(6, 15), st.booleans())
def test_the_cost_of_json_is_measured_wherever_its_windows_end(value, window, ensure_ascii):
    def written(value):
        return json.dumps(value, indent=1, ensure_ascii=ensure_ascii).encode()

    strings = strings_in(value)
    escaped = '"\\é' if ensure_ascii else '"\\'
    escapes = sum(letter in escaped for text in strings for letter in text)
    wide = sum(len(written(text).replace(b"\\u00e9", b"")) - 2 for text in strings if "é" in text)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_cost, "WINDOW", window)
        assert (
            json_cost.json_cost(written(value))
            == cost_of_structure(value) + 2 * escapes + wide // 2
        )


@given(
    st.text(st.sampled_from("aé😀\ud83d\ude00")),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"]),
    st.integers(1, 9),
)
def test_a_body_is_decoded_and_mended_wherever_its_windows_end(letters, encoding, window):
    raw = f'["{letters}"]'.encode(encoding, "surrogatepass")
    expected = letters.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("gateway.text.LONG_TEXT", window)
        assert BodyParser(Limits()).json(raw) == [expected]


def test_a_bad_byte_far_into_a_body_is_named_by_its_place(client):
    start = b'{"user": "' + "é".encode() * 100_000
    response = client.post("/v1/chat/completions", content=start + b'\xff"}')
    assert f"byte {len(start)} is not valid UTF-8" in refusal(response)["message"]


@pytest.mark.parametrize(
    ("unit", "count"),
    [(b"A" * 63 + rb"\u002B", 2**19), (b"A" * 63 + rb"\/", 2**19), (rb"\u4eca", 2048 * 3000)],
    ids=["a picture from .NET", "a picture from Swift", "a full batch of Chinese from requests"],
)
def test_what_clients_escape_is_within_the_default_cost(unit, count):
    assert json_cost.json_cost(b'"%b"' % (unit * count)) < Limits().max_json_cost


@pytest.mark.parametrize("unit", ["今", "a\n", "😀 " + "a" * 100])
@pytest.mark.parametrize("ensure_ascii", [False, True])
def test_sixteen_mebibytes_of_any_text_are_within_the_default_cost(unit, ensure_ascii):
    written = json.dumps(unit, ensure_ascii=ensure_ascii).encode().strip(b'"')
    body = b'"' + written * (2**24 // len(written)) + b'"'
    assert json_cost.json_cost(body) < Limits().max_json_cost


@given(JSON | st.booleans() | st.floats(), st.integers(1, 9))
def test_a_long_value_is_written_as_a_short_one_is(value, window):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_text, "WINDOW", window)
        assert json_text.json_text([value]) == json.dumps([value], ensure_ascii=False)


@given(JSON)
def test_the_least_length_of_json_is_never_over_its_length(value):
    length = least_json_length(value)
    assert sum(map(len, strings_in(value))) <= length <= len(to_json(value))


@given(st.binary())
def test_base64_is_decoded_wherever_its_windows_end(content):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(data_encodings, "WINDOW", 4)
        assert data_encodings.from_base64(base64.encodebytes(content).decode()) == content
        with pytest.raises(ValueError, match="padding"):
            data_encodings.from_base64("YQ==" + base64.b64encode(content + b"a").decode())


@given(st.binary() | st.text("%41").map(str.encode) | st.text().map(quote).map(str.encode))
def test_percent_escapes_are_decoded_wherever_their_windows_end(encoded):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(data_encodings, "WINDOW", 4)
        assert data_encodings.percent_decoded(encoded) == unquote_to_bytes(encoded)


@given(st.lists(st.text("<a|", min_size=1, max_size=4)), st.text("<a|b"), st.integers(1, 9))
def test_each_start_of_a_reserved_text_is_found_wherever_the_windows_end(texts, text, window):
    expected = "".join(
        letter + "!" * text.startswith(tuple(texts), at) for at, letter in enumerate(text)
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(reserved_texts, "WINDOW", window)
        assert ReservedTexts(texts, with_language_tags=False).broken_up(text, "!") == expected


@pytest.mark.parametrize(
    "body",
    [
        {"json": {"text": "a", "more": [[]] * 10_000}},
        {"content": json.dumps({"text": "a", "more": [[]] * 10_000}).encode("utf-16")},
        {"content": b"text=a" + b"&a=" * 10_000},
        {"data": {"text": "a", "glossary": json.dumps([[]] * 10_000)}},
        {"files": {"text": (None, "a"), "logit_bias": (None, json.dumps([[]] * 10_000))}},
        {"json": {"text": "😀" + "a" * 400_000}},
        {"data": {"text": "😀" + "a" * 400_000}},
        {"files": {"text": (None, "😀" + "a" * 400_000)}},
    ],
    ids=["JSON", "UTF-16", "form", "JSON in a form", "JSON in a part", *WIDE_IDS],
)
def test_a_body_that_costs_too_much_is_refused_unparsed(client, body):
    response = client.post("/translate", **body)
    assert "--max-json-cost" in refusal(response, 413)["message"]


def test_brackets_within_a_string_are_no_structure(client):
    assert client.chat(user=json.dumps([[]] * 100_000)).status_code == 200


@pytest.mark.parametrize("field", ["json_schema", "guided_json", "structured_outputs"])
def test_a_schema_in_a_string_has_the_bodys_limit_on_depth(client, field):
    schema = '{"items":' * 70 + "{}" + "}" * 70
    value = {"json": schema} if field == "structured_outputs" else schema
    assert "--max-json-depth" in refusal(client.chat(**{field: value}))["message"]


def test_tools_in_a_namespace_count(client):
    members = [{"type": "function", "name": f"f{index}"} for index in range(513)]
    body = {"input": "a", "tools": [{"type": "namespace", "name": "n", "tools": members}]}
    assert "--max-tools" in refusal(client.post("/v1/responses", json=body))["message"]


@pytest.mark.parametrize(
    "fields",
    [
        {"stop_token_ids": ["a"] * 100},
        {"logit_bias": dict.fromkeys(map(str, range(100)), "a")},
        {"messages": [{"role": "assistant", "tool_calls": [1] * 100}] * 100},
    ],
)
def test_validation_stops_at_the_first_bad_item(fields):
    with pytest.raises(ValidationError) as raised:
        ChatBody.model_validate({"messages": user("a")} | fields)
    assert raised.value.error_count() == 1


@pytest.mark.parametrize(
    "fields",
    [
        {"messages": [{"role": "user", "content": "a", "name": HUGE}]},
        {"messages": [{"role": "assistant", "content": "a", "reasoning": HUGE}, *user("a")]},
        {"chat_template_kwargs": {"motto": HUGE}},
    ],
    ids=["name", "reasoning", "variable"],
)
def test_far_too_much_text_is_not_tokenized_wherever_it_stands(fields, monkeypatch):
    model = scripted_model(template=SHOWS_ALL)
    monkeypatch.setattr(Vocabulary, "encode_with_offsets", lambda *_, **__: 1 / 0)
    with serve_models(model) as client:
        error = refusal(client.chat(**fields))
    assert error["code"] == "context_length_exceeded"
    assert "the first 131072 characters" in error["message"]


def test_long_reasoning_that_the_template_leaves_out_is_no_reason_to_refuse(client):
    def after(reasoning):
        earlier = {"role": "assistant", "content": "a", "reasoning": reasoning}
        return client.chat([*user("a"), earlier, *user("b")])

    assert first_choice(after(HUGE * 2))["message"]["content"] == "Hello there."
    assert "--max-prompt-length" in refusal(after(HUGE * 11))["message"]


def test_results_do_not_multiply_a_calls_name():
    call = Message("assistant", "", calls=[ToolCall("c", HUGE, "{}")])
    _, *results = with_results_linked([call, *[Message("tool", "", call_id="c")] * 3])
    assert [len(result.name) for result in results] == [512] * 3


def test_more_results_than_tokens_are_refused_before_a_template_sees_them(client):
    results = [{"type": "tool_result"}] * 600
    error = refusal(client.chat([{"role": "user", "content": results}]))
    assert "600 messages and results" in error["message"]


def test_a_text_of_few_tokens_has_a_limit_on_its_characters(real_server):
    blanks = "a" + " " * 2**20
    chat = real_server.chat(blanks, model="t5-small")
    embedding = real_server.post("/v1/embeddings", json={"input": blanks, "truncate": True})
    for response in (chat, embedding):
        assert "--max-prompt-length" in refusal(response)["message"]


def note_calls_on_the_loop(monkeypatch, owner, name):
    """For each call of the method, whether it was made on an event loop."""
    calls = []
    method = getattr(owner, name)

    def noting(*arguments, **options):
        calls.append(asyncio._get_running_loop() is not None)
        return method(*arguments, **options)

    monkeypatch.setattr(owner, name, noting)
    return calls


LOGPROBS = {"logprobs": True, "top_logprobs": 3}


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/chat/completions", {"messages": user("a"), **LOGPROBS}),
        ("/v1/completions", {"prompt": "a", "logprobs": 3}),
        ("/v1/responses", {"input": "a", "top_logprobs": 3}),
        ("/api/chat", {"messages": user("a"), "stream": False, **LOGPROBS}),
        (
            "/v1/completions",
            {"prompt": "a" * 200, "logprobs": 3, "echo": True, "max_tokens": 0, "stream": True},
        ),
    ],
)
def test_many_logprobs_are_written_off_the_event_loop(client, path, body, monkeypatch):
    on_the_loop = note_calls_on_the_loop(monkeypatch, Vocabulary, "piece")
    assert re.search(r'"top_logprobs":\[(null,)?\{', client.post(path, json=body).text)
    assert not any(on_the_loop)


def test_the_model_cache_is_scanned_off_the_event_loop(monkeypatch):
    monkeypatch.setattr("gateway.catalog.catalog._offered", lambda _: [])
    on_the_loop = note_calls_on_the_loop(monkeypatch, Catalog, "discover")
    with serve_models(scripted_model(ScriptedBackend()), on_demand=True) as client:
        assert client.get("/v1/models").status_code == 200
        assert client.get("/api/tags").status_code == 200
        assert refusal(client.chat(model="other"), 404)
        assert client.said() == "Hello there."
    assert on_the_loop == [False] * 3


def test_a_name_that_each_line_would_repeat_cannot_be_huge(client):
    body = {"model": "gpt-" + "4" * 2000, "prompt": "a"}
    assert client.post("/api/generate", json=body).status_code == 404


def test_a_prompts_name_cannot_be_huge(real_server):
    response = real_server.post("/v1/embeddings", json={"input": "a", "input_type": HUGE})
    assert refusal(response)["param"] == "input_type"


@pytest.mark.parametrize(
    ("path", "field"), [("/v1/messages", "messages"), ("/v1/responses", "input")]
)
def test_ollamas_images_field_is_not_passed_over_in_silence(client, path, field):
    message = {"role": "user", "content": "a", "images": ["AAAA"]}
    response = client.post(path, json={field: [message], "max_tokens": 1})
    assert f"{field}[0].images" in response.text


@pytest.mark.parametrize("field", ["choice", "regex", "grammar"])
def test_a_grammar_too_long_for_its_text_to_be_worked_out_ahead_still_holds(client, field):
    text = "ab" * LONGEST_WORKED_OUT
    value = {"choice": [text], "regex": text, "grammar": f'start: "{text}"'}[field]
    assert client.said(**{field: value}, max_tokens=7) == text[:7]


@pytest.mark.parametrize("field", ["choice", "regex"])
def test_the_text_that_many_short_options_share_is_still_worked_out(field):
    options = [f"category/{index}" for index in range(20_000)]
    value = options if field == "choice" else "|".join(options)
    grammar = scripted_model().grammars.for_text(OutputFormat(field, value, field))
    assert grammar.matcher.compute_ff_bytes() == b"category/"


@pytest.mark.parametrize("field", ["metadata", "safety_identifier", "prompt_cache_key"])
def test_a_field_that_a_responses_events_repeat_cannot_be_huge(client, field):
    response = client.post("/v1/responses", json={"input": "a", field: {"a": HUGE * 2}})
    assert refusal(response)["param"] == field
