import asyncio
from functools import partial
from typing import Literal

import anthropic
import openai
import pydantic
import pytest

from tests.support.servers import events, user
from tests.support.specification import violations

QUESTION = {"model": "gpt-4o", "messages": user("What is the capital of France?"), "temperature": 0}


def test_the_sync_client_gets_the_same_answer_whole_and_streamed(sdk):
    reply = sdk.chat.completions.create(**QUESTION)
    assert "Paris" in reply.choices[0].message.content
    assert (reply.model, reply.choices[0].finish_reason) == (sdk.models.list().data[0].id, "stop")
    with sdk.chat.completions.stream(**QUESTION) as stream:
        streamed = stream.get_final_completion()
    assert streamed.choices[0].message.content == reply.choices[0].message.content


def test_the_async_client_runs_streams_side_by_side(real_server, sdk):
    async def streamed(client):
        stream = await client.chat.completions.create(**QUESTION, stream=True)
        return "".join([chunk.choices[0].delta.content or "" async for chunk in stream])

    async def main():
        async with openai.AsyncOpenAI(base_url=real_server.url, api_key="none") as client:
            whole = await client.chat.completions.create(**QUESTION)
            return whole, await asyncio.gather(*(streamed(client) for _ in range(4)))

    whole, texts = asyncio.run(main())
    assert texts == [whole.choices[0].message.content] * 4


def test_completions_models_and_errors_arrive_as_the_sdks_own_types(sdk):
    reply = sdk.completions.create(model="gpt2", prompt="1, 2, 3,", temperature=0, max_tokens=1)
    assert reply.choices[0].text == " 4"
    assert sdk.models.retrieve("openai-community/gpt2").id == "openai-community/gpt2"
    with pytest.raises(openai.NotFoundError):
        sdk.models.retrieve("absent")
    with pytest.raises(openai.BadRequestError) as refused:
        sdk.completions.create(model="gpt2", prompt=" stone" * 1100, stream=True)
    assert refused.value.code == "context_length_exceeded"


@pytest.fixture
def check(outside_file):
    return partial(violations, outside_file("data/openai-openapi.yaml"))


@pytest.mark.parametrize("fields", [{}, {"logprobs": True, "top_logprobs": 2, "n": 2}])
def test_chat_replies_and_chunks_fit_the_specification(real_server, check, fields):
    assert check("CreateChatCompletionResponse", real_server.chat(**fields).json()) == []
    stream = real_server.chat(**fields, stream=True, stream_options={"include_usage": True})
    for chunk in events(stream):
        assert check("CreateChatCompletionStreamResponse", chunk) == []


def test_the_other_replies_fit_the_specification(real_server, check):
    assert check("CreateCompletionResponse", real_server.complete(logprobs=2).json()) == []
    assert check("ListModelsResponse", real_server.get("/v1/models").json()) == []
    assert check("ErrorResponse", real_server.chat([]).json()) == []
    assert check("CreateCompletionResponse", {"choices": 1}) != []


def test_completion_chunks_fit_but_for_the_finish_reason_that_they_cannot_have_yet(
    real_server, check
):
    *chunks, last = events(real_server.complete(stream=True, max_tokens=4))
    assert check("CreateCompletionResponse", last) == []
    for chunk in chunks:
        assert chunk["choices"][0]["finish_reason"] is None
        assert all("finish_reason" in v for v in check("CreateCompletionResponse", chunk))


class Place(pydantic.BaseModel):
    city: Literal["Lyon", "Oslo"]


def test_parse_gives_a_typed_answer_in_both_dialects(sdk):
    text = "Which city? I live in Lyon."
    chat = sdk.chat.completions.parse(
        model="default", messages=user(text), response_format=Place, temperature=0
    )
    response = sdk.responses.parse(model="default", input=text, text_format=Place, temperature=0)
    assert chat.choices[0].message.parsed == response.output_parsed == Place(city="Lyon")


def test_a_tool_round_trip(sdk):
    ask = partial(
        sdk.chat.completions.create,
        model="default",
        tools=[openai.pydantic_function_tool(Place)],
        temperature=0,
    )
    messages = user("What is the weather in Oslo?")
    message = (
        ask(messages=messages, tool_choice="required", parallel_tool_calls=False).choices[0].message
    )
    (call,) = message.tool_calls
    assert Place.model_validate_json(call.function.arguments)
    messages += [message, {"role": "tool", "tool_call_id": call.id, "content": "Heavy rain"}]
    assert (
        "rain"
        in ask(messages=messages, tool_choice="none", max_tokens=60)
        .choices[0]
        .message.content.lower()
    )


def test_the_anthropic_sdk_gets_the_same_answer_streamed(real_server):
    with anthropic.Anthropic(base_url=real_server.url, api_key="none") as claude:
        ask = {
            "model": "claude-x",
            "max_tokens": 20,
            "messages": QUESTION["messages"],
            "extra_body": {"temperature": 0},
        }
        with claude.messages.stream(**ask) as stream:
            assert stream.get_final_text() == real_server.said(QUESTION["messages"], max_tokens=20)
