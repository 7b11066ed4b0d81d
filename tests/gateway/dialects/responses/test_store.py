"""References, input items and deletion."""

import openai
import pytest

from gateway.dialects.openai.responses.store import ResponseStore, StoredResponse
from gateway.dialects.openai.responses.stored_item import StoredItem
from tests.support.responses import PICTURE, call_text, function, said, serve_responses
from tests.support.servers import refusal

ASK = said("user", "Go")


def reference(item):
    return {"type": "item_reference", "id": item["id"]}


def test_references_give_the_prompt_that_their_items_give(api):
    tools = [function("look")]
    output = api.create("Go", f"<think>Hm.</think>Wait.{call_text('look')}", tools=tools)["output"]
    result = {"type": "function_call_output", "call_id": output[2]["call_id"], "output": "FOUND"}
    prompts = set()
    for items in (output, map(reference, output), ({"id": item["id"]} for item in output)):
        api.create([ASK, *items, result], tools=tools)
        prompts.add(api.prompt)
    (prompt,) = prompts
    assert "Hm.\n</think>\n\nWait.\n<tool_call>" in prompt


def test_an_item_is_kept_until_the_last_response_that_holds_it_is_deleted(api):
    first = api.create("Go", "OAK")
    items = [ASK, reference(first["output"][0]), ASK]
    second = api.create(items)
    for response, is_kept in ((first, True), (second, False)):
        path = f"/v1/responses/{response['id']}"
        assert api.client.delete(path).json()["deleted"] is True
        for gone in (api.client.get(path), api.client.delete(path)):
            refusal(gone, 404)
        api.create(items, store=False)
        assert ("OAK" in api.prompt) == is_kept


def test_items_are_private_to_their_key_and_counted_once():
    store = ResponseStore(20_000)
    large = StoredItem.of({"id": "msg_1", **said("user", "a" * 10_000)})
    for number in range(5):
        assert store.put("one", f"resp_{number}", StoredResponse([large], [], b""))
    assert store.get("one", "resp_0", "id").input == [large]
    assert (store.find_item("one", "msg_1"), store.find_item("two", "msg_1")) == (large, None)

    other = StoredItem.of(said("user", "b" * 10_000))
    assert store.put("two", "resp_5", StoredResponse([other], [], b""))
    assert store.find_item("one", "msg_1") is None


def test_limits_hold_for_what_is_stored_and_for_what_references_name():
    with serve_responses(stored_responses=6000, max_body_size=20_000) as api:
        result = {"type": "function_call_output", "call_id": "c"}
        picture = PICTURE | {"image_url": PICTURE["image_url"] + "A" * 9000}
        assert api.create([ASK, result | {"output": [picture]}])["store"] is True

        too_large = api.create("Go", metadata={"note": "a" * 9000})
        assert too_large["store"] is False
        assert "--stored-responses" in too_large["warnings"][0]

        api.create([said("user", "a" * 1000) | {"id": "msg_1"}])
        assert "--max-body-size" in refusal(api.post([{"id": "msg_1"}] * 30))["message"]


@pytest.mark.parametrize("order", ["asc", "desc"])
def test_the_sdk_pages_through_the_input_items(api, order):
    first = api.create("one", "two")
    twins = [said("user", text) | {"id": "same"} for text in ("three", "four", "five")]
    second = api.create(twins, previous_response_id=first["id"], instructions="Be brief.")
    with openai.OpenAI(base_url=f"{api.client.url}/v1", api_key="none") as sdk:
        items = list(sdk.responses.input_items.list(second["id"], limit=2, order=order))
        sdk.responses.delete(second["id"])
    texts = ["one", "two", "three", "four", "five"]
    assert [item.content[0].text for item in items] == (texts if order == "asc" else texts[::-1])


@pytest.mark.parametrize("query", ["limit=0", "limit=many", "order=up", "after=nothing"])
def test_a_bad_query_for_input_items_is_refused(api, query):
    reply = api.client.get(f"/v1/responses/{api.create()['id']}/input_items?{query}")
    assert refusal(reply)["param"] == query.partition("=")[0]
