"""Fields that other servers have are honoured or refused, and a template's date can be pinned."""

import json
from datetime import datetime

import pytest

from gateway.dialects.openai.chat.decode import ChatBody
from gateway.dialects.shared.foreign_fields import ForeignFields
from gateway.dialects.shared.schema import validate
from gateway.prompt.clock import TemplateClock
from tests.support.checkpoints import TEMPLATE
from tests.support.scripted import ScriptedBackend, scripted_model
from tests.support.servers import events, refusal, serve_models, user

SEVEN = {"const": 7}
DATED = "{{ strftime_now('%d %b %Y') }}" + TEMPLATE


@pytest.fixture(scope="module")
def dated():
    return scripted_model(ScriptedBackend(), "dated", DATED)


@pytest.fixture(scope="module")
def client(dated):
    with serve_models(scripted_model(), dated) as client:
        yield client


def decoded(**fields):
    return validate(ChatBody, {"messages": user("a"), **fields}).to_request()


def message(client, **fields):
    return client.post("/v1/messages", json={"messages": user("a"), "max_tokens": 16, **fields})


@pytest.mark.parametrize(
    "field",
    [
        {"json_schema": SEVEN},
        {"json_schema": {"name": "answer", "schema": SEVEN}},
        {"json_schema": {"schema": SEVEN}},
        {"guided_json": {"type": "json_schema", "json_schema": {"name": "a", "schema": SEVEN}}},
        {"guided_json": SEVEN},
        {"guided_json": json.dumps(SEVEN)},
        {"guided_choice": ["7"]},
        {"guided_regex": "[7]"},
        {"guided_grammar": 'root ::= "7"'},
        {"ebnf": 'root ::= "7"'},
        {"structured_outputs": {"json": SEVEN}},
        {"structured_outputs": {"choice": ["7"]}},
        {"structured_outputs": {"regex": "[7]"}},
        {"guided_json": SEVEN, "json_schema": SEVEN},
    ],
)
def test_another_servers_constraint_is_enforced_on_every_route(client, field):
    assert client.said(**field) == "7"
    assert client.text(**field) == "7"
    assert message(client, **field).json()["content"][0]["text"] == "7"


@pytest.mark.parametrize(
    ("field", "param"),
    [
        ({"guided_json": SEVEN, "guided_choice": ["8"]}, "guided_choice"),
        ({"guided_json": "{"}, "guided_json"),
        ({"structured_outputs": {"structural_tag": "a"}}, "structured_outputs.structural_tag"),
    ],
)
def test_a_constraint_that_cannot_be_enforced_is_refused(client, field, param):
    assert refusal(client.chat(**field))["param"] == param


def test_a_schema_is_strict_if_any_wrapper_says_so():
    request = decoded(json_schema=SEVEN, guided_json={"schema": SEVEN, "strict": True})
    assert request.input.constraints.output_format.strict


def test_a_format_with_a_schema_and_no_type_is_enforced(client):
    assert client.said(response_format={"json_schema": {"schema": SEVEN}}) == "7"
    reply = message(client, output_config={"format": {"schema": SEVEN}}).json()
    assert reply["content"][0]["text"] == "7"


def test_a_field_that_we_lack_is_refused_unless_it_is_off(client):
    honoured = {"n_predict", "thinking_token_budget"}
    for name in ForeignFields.model_fields.keys() - honoured:
        assert refusal(client.chat(**{name: 0.5}))["param"] == name
    off = {"typical_p": 1.0, "mirostat": 0, "bad_words": [], "skip_special_tokens": True}
    assert client.said(**off) == "Hello there."


@pytest.mark.parametrize("name", ["n_predict", "max_new_tokens"])
def test_another_servers_limit_is_honoured_or_refused(client, name):
    assert client.said(**{name: 2}) == client.text(**{name: 2}) == "He"
    assert message(client, **{name: 2}).status_code == 400


def test_the_fields_that_end_a_reply_reach_the_engine(client):
    (space,) = client.post("/tokenize", json={"prompt": " "}).json()["tokens"]
    assert client.said(stop_token_ids=[space]) == "Hello"
    assert client.said(min_tokens=14, logit_bias={"97": 1}) == "Hello there.aa"


@pytest.mark.parametrize(
    ("fields", "effort", "budget"),
    [
        ({}, None, None),
        ({"reasoning": {"effort": "low", "max_tokens": 5}}, "low", 5),
        ({"reasoning": {"enabled": False}}, "none", None),
        ({"enable_thinking": True, "thinking_budget": 0}, "medium", 0),
        ({"enable_thinking": False, "reasoning_effort": "high"}, "none", None),
        ({"thinking": {"budget_tokens": 9}, "thinking_token_budget": 4}, "medium", 4),
        ({"thinking": False}, "none", None),
    ],
)
def test_each_providers_switch_and_budget_for_reasoning_is_read(fields, effort, budget):
    request = decoded(**fields)
    assert (request.input.reasoning_effort, request.reasoning_budget) == (effort, budget)


@pytest.mark.parametrize("strict", [False, True])
def test_strict_is_passed_on_for_tools_and_formats(strict):
    tools = [{"type": "function", "function": {"name": "a", "strict": strict}}]
    shape = {"type": "json_schema", "json_schema": {"schema": SEVEN, "strict": strict}}
    constraints = decoded(tools=tools, response_format=shape).input.constraints
    assert (constraints.tools[0].strict, constraints.output_format.strict) == (strict, strict)


def test_a_reply_gives_the_date_in_its_prompt_and_a_request_can_pin_it(client, dated):
    def prompt():
        return dated.vocabulary.decode(dated.backend.prompts[-1])

    today = client.chat(model="dated").json()["template_date"]
    assert prompt().startswith(f"{datetime.fromisoformat(today):%d %b %Y}")

    pinned = {"model": "dated", "template_date": "2001-02-03"}
    assert events(client.chat(stream=True, **pinned))[-1]["template_date"] == "2001-02-03"
    assert prompt().startswith("03 Feb 2001")
    assert message(client, **pinned).json()["template_date"] == "2001-02-03"

    assert "template_date" not in client.chat().json()
    assert refusal(client.chat(template_date="soon"))["param"] == "template_date"


def test_a_template_that_reads_the_time_of_day_has_it_pinned_too():
    clock = TemplateClock(datetime(2001, 2, 3, 4, 5))
    clock.strftime("%H:%M")
    assert clock.reading() == "2001-02-03T04:05:00"


def test_a_second_name_for_a_field_is_reported_if_its_value_differs(client):
    reply = client.chat(seed=1, random_seed=2).json()
    assert reply["seed"] == 1
    assert reply["warnings"] == [
        "random_seed is not applied: it means seed, which has another value."
    ]
    assert "warnings" not in client.chat(seed=1, random_seed=1).json()
