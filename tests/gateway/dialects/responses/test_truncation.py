"""`truncation: "auto"`, and the count of a request's tokens."""

from dataclasses import replace

import pytest

from tests.support.responses import Responses, function, said
from tests.support.servers import refusal, serve_models

AUTO = {"truncation": "auto", "max_output_tokens": 10}
FILLER = "." * 900  # four of these fit the context, and five do not


def turns(count):
    pairs = ([said("user", f"Q{n}{FILLER}"), said("assistant", f"A{n}")] for n in range(count))
    return [item for pair in pairs for item in pair]


def count(api, items, **fields):
    return api.client.post("/v1/responses/input_tokens", json={"input": items, **fields}).json()


def test_nothing_is_dropped_while_the_prompt_fits(api):
    assert "warnings" not in api.create([*turns(4), said("user", "LAST")], **AUTO)
    assert "Q0" in api.prompt


def test_the_fewest_old_turns_are_dropped_and_named(api):
    items = [said("system", "RULE"), *turns(6), said("user", "LAST")]
    assert refusal(api.post(items))["code"] == "context_length_exceeded"
    response = api.create(items, instructions="BRIEF", **AUTO)
    assert response["warnings"] == [
        "Truncation dropped 4 of 14 items to fit the model's context: input[1] to input[4]."
    ]
    kept = api.prompt
    api.create([items[0], *items[5:]], instructions="BRIEF")
    assert kept == api.prompt


def test_with_no_limit_a_quarter_of_the_context_is_freed(api):
    response = api.create([*turns(6), said("user", "LAST")], truncation="auto")
    assert 2000 < response["usage"]["input_tokens"] <= 3000


def test_room_is_kept_for_min_tokens(api):
    items = [*turns(4), said("user", "LAST")]
    room = 4000 - count(api, items)["input_tokens"]
    assert "warnings" not in count(api, items, truncation="auto", min_tokens=room)
    fields = {"truncation": "auto", "min_tokens": room + 1}
    assert api.create(items, "." * (room + 1), **fields)["status"] == "completed"


def test_room_is_kept_for_the_servers_default_limit(api):
    model = replace(api.model, max_tokens=300)
    with serve_models(model) as client:
        items = [*turns(4), said("user", "LAST")]
        response = Responses(client, model).create(items, "." * 299, truncation="auto")
    assert response["status"] == "completed"
    assert response["warnings"][0].endswith("input[0] to input[1].")


def test_a_long_task_keeps_its_question_and_each_call_keeps_its_result(api):
    items = [*turns(1), said("user", "TASK")]
    for n in range(5):
        call = {"type": "function_call", "call_id": str(n), "name": "look", "arguments": {"n": n}}
        items += [call, {"type": "function_call_output", "call_id": str(n), "output": FILLER}]
    (warning,) = api.events(items, **AUTO)[-1]["response"]["warnings"]
    assert warning.endswith("input[0] to input[1], input[3] to input[6].")
    assert "TASK" in api.prompt
    assert api.prompt.count('{"n": ') == api.prompt.count(FILLER) == 3


def test_a_stored_conversation_is_truncated_too(api):
    first = api.create(turns(4)[:-1])
    (warning,) = api.create(FILLER, previous_response_id=first["id"], **AUTO)["warnings"]
    assert warning.endswith("previous_response[0] to previous_response[1].")


def test_a_huge_old_message_can_go_but_the_question_is_never_cut(api):
    huge = said("user", "." * 300_000)
    assert api.create([huge, said("user", "LAST")], **AUTO)["usage"]["input_tokens"] < 100
    assert refusal(api.post([*turns(1), huge], **AUTO))["code"] == "context_length_exceeded"


@pytest.mark.parametrize("length", [1, 6])
def test_the_count_is_that_of_the_response(api, length):
    items = [*turns(length), said("user", "LAST")]
    fields = {"instructions": "BRIEF", "tools": [function("look")], **AUTO}
    response = api.create(items, **fields)
    counted = count(api, items, **fields)
    assert counted["input_tokens"] == response["usage"]["input_tokens"]
    assert counted.get("warnings") == response.get("warnings")


def test_a_prompt_over_the_context_is_counted(api):
    assert count(api, turns(6))["input_tokens"] > 5400
