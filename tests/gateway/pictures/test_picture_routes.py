"""Pictures in each dialect, from the body to the model."""

import logging
from dataclasses import replace

import pytest
from PIL import Image

from tests.support import ollama
from tests.support.scripted import scripted_model
from tests.support.scripted_vision import (
    data_url,
    in_base64,
    noise,
    picture_part,
    png,
    saved,
    serve_seeing,
    shown,
    text_part,
)
from tests.support.servers import refusal, serve_models, user

CHAT = "/v1/chat/completions"
RESPONSES = "/v1/responses"
MESSAGES = "/v1/messages"
FILE = saved(noise(3, 200))  # long enough to be noticed within a text
BARE = in_base64(FILE)
URL = data_url(FILE)
SOURCE = {"type": "base64", "media_type": "image/jpeg", "data": BARE}
IMAGE = {"type": "image", "source": SOURCE}
INPUT_IMAGE = {"type": "input_image", "image_url": URL, "detail": "auto"}
ANSWER = {"role": "assistant", "content": "So."}
CALL = {"role": "assistant", "tool_calls": [{"id": "c", "function": {"name": "look"}}]}
USE = {"role": "assistant", "content": [{"type": "tool_use", "id": "c", "name": "look"}]}


@pytest.fixture(scope="module")
def server():
    with serve_seeing(max_picture_pixels=5000, max_picture_size=9000, max_pictures=8) as client:
        yield client


def send(server, path, messages, **fields):
    body = {"input" if path.startswith(RESPONSES) else "messages": messages, "max_tokens": 2}
    return server.post(path, json=body | fields)


def accepted(server, path, messages, **fields):
    response = send(server, path, messages, **fields)
    assert response.status_code == 200, response.text
    return response.json()


def result(content):
    return [*user("Go"), CALL, {"role": "tool", "tool_call_id": "c", "content": content}]


def output(content, kind="function_call"):
    call = {"type": kind, "call_id": "c", "name": "look"}
    return [*user("Go"), call, {"type": f"{kind}_output", "call_id": "c", "output": content}]


@pytest.mark.parametrize(
    ("path", "part"),
    [
        (CHAT, picture_part(FILE)),
        (CHAT, {"type": "image_url", "image_url": URL}),
        (CHAT, {"type": "file", "file": {"filename": "a.png", "file_data": URL}}),
        (CHAT, {"type": "image", "source_type": "base64", "data": BARE}),
        (CHAT, {"type": "file", "base64": BARE}),
        (RESPONSES, INPUT_IMAGE),
        (RESPONSES, {"type": "input_file", "file_data": BARE}),
        (MESSAGES, IMAGE),
        (MESSAGES, {"type": "document", "source": SOURCE}),
        (MESSAGES, {"type": "document", "source": {"type": "content", "content": [IMAGE]}}),
    ],
)
def test_a_users_picture_is_shown_in_its_place(server, path, part):
    reply = accepted(server, path, user([text_part("A"), part, text_part("B")]))
    assert "warnings" not in reply
    assert f"user\nA{shown(3)}B<|end|>" in server.last_prompt()
    assert server.vision.seen[-1].tobytes() == noise(3, 200).tobytes()


@pytest.mark.parametrize(
    ("path", "messages"),
    [
        (CHAT, result([picture_part(FILE)])),
        (CHAT, [*result("Done"), *user([picture_part(FILE)])]),
        (CHAT, result([{"type": "image", "data": BARE, "mimeType": "image/png"}])),
        (CHAT, result([{"type": "resource", "resource": {"blob": BARE}}])),
        (CHAT, result([{"type": "media", "mediaType": "image/png", "data": BARE}])),
        (CHAT, result(f'{{"screenshot": "{BARE}"}}')),
        (RESPONSES, output([INPUT_IMAGE])),
        (RESPONSES, output({"type": "computer_screenshot", "image_url": URL}, "computer_call")),
        (RESPONSES, [*user("Go"), {"type": "image_generation_call", "id": "i", "result": BARE}]),
        (MESSAGES, [*user("Go"), USE, *user([{"type": "tool_result", "content": [IMAGE]}])]),
    ],
)
def test_a_tools_picture_is_shown(server, path, messages):
    assert "warnings" not in accepted(server, path, messages)
    assert server.last_prompt().count(shown(3)) == 1


@pytest.mark.parametrize(
    ("path", "part"),
    [(CHAT, picture_part(FILE, detail="low")), (RESPONSES, INPUT_IMAGE | {"detail": "low"})],
)
def test_low_detail_is_honoured(server, path, part):
    accepted(server, path, user([part]))
    assert shown(1) in server.last_prompt()


def test_ollamas_images_come_before_their_text(server):
    images = [BARE, in_base64(png(2))]
    want = f"user\n{shown(3)}{shown(2)}Hi<|end|>"
    ollama.reply(ollama.chat(server, [{"role": "user", "content": "Hi", "images": images}]))
    assert want in server.last_prompt()
    first = ollama.reply(ollama.generate(server, images=images))
    assert want in server.last_prompt()
    assert "warnings" not in first

    second = ollama.reply(ollama.generate(server, context=first["context"]))
    assert server.last_prompt().count("[The picture here is no longer shown.]") == 2
    assert "context keeps no pictures" in second["warnings"][0]
    assert "raw" in ollama.error(ollama.generate(server, images=images, raw=True))


def test_a_picture_in_reasoning_is_a_note_that_says_why(server):
    thought = {"role": "thinking", "content": "Hm", "images": [BARE]}
    reply = ollama.reply(ollama.chat(server, [*user("Hi"), thought, ANSWER, *user("Go")]))
    assert reply["warnings"] == [
        "A note stands for each picture that is within reasoning: messages[1].images[0]."
    ]


def test_no_refusal_says_that_a_model_which_sees_reads_only_text(server):
    screen = {"type": "computer_20250124", "name": "computer"}
    message = send(server, MESSAGES, user("Hi"), tools=[screen]).json()["error"]["message"]
    assert "computer_20250124" in message
    assert "only text" not in message


@pytest.mark.parametrize("path", [CHAT, "/tokenize"])
def test_other_servers_fields_for_pictures_are_not_passed_over_in_silence(server, path):
    (warning,) = accepted(server, path, [user("Hi")[0] | {"images": [BARE]}])["warnings"]
    assert "image_url" in warning
    assert "messages[0].images" in warning

    scaling = {"mm_processor_kwargs": {"max_pixels": 100}}
    (warning,) = accepted(server, path, user([IMAGE]), **scaling)["warnings"]
    assert "mm_processor_kwargs" in warning
    assert "warnings" not in accepted(server, path, [user("Hi")[0] | {"images": []}], **scaling)


def test_every_count_has_the_pictures_tokens(server):
    messages = user([IMAGE, text_part("Hi")])
    counts = {
        accepted(server, CHAT, messages)["usage"]["prompt_tokens"],
        accepted(server, "/tokenize", messages)["count"],
        accepted(server, f"{MESSAGES}/count_tokens", messages)["input_tokens"],
        accepted(server, f"{RESPONSES}/input_tokens", messages)["input_tokens"],
    }
    assert counts == {accepted(server, "/tokenize", user("Hi"))["count"] + len("(123)")}


def linked(url):
    return {"type": "image_url", "image_url": url}


FAULTS = {
    "is not inline": linked("https://pictures.invalid/secret.png"),
    "a file id is never read": {"type": "input_image", "file_id": "file-secret"},
    "not valid base64": linked(URL[:99] + "*"),
    "not a PNG, JPEG, WebP or GIF": picture_part(saved(noise(2, 2), "BMP")),
    "damaged": picture_part(FILE[:900]),
    "--max-picture-pixels": picture_part(saved(Image.new("L", (100, 51)))),
    "--max-picture-size": picture_part(saved(noise(60, 60))),
    "unknown detail": picture_part(FILE, detail="sharp"),
}


@pytest.mark.parametrize("problem", FAULTS)
def test_a_faulty_picture_is_refused_when_new_and_a_note_elsewhere(server, problem, caplog):
    caplog.set_level(logging.DEBUG, "gateway")
    part = FAULTS[problem]
    error = refusal(send(server, CHAT, user([part]), stream=True))
    assert problem in error["message"]
    assert error["param"] == "messages[0].content[0]"

    for messages in (result([part, IMAGE]), [*user([part, IMAGE]), ANSWER, *user("Go")]):
        (warning,) = accepted(server, CHAT, messages)["warnings"]
        assert problem in warning
        assert "[The picture here is left out: it " in server.last_prompt()
        assert shown(3) in server.last_prompt()
        for private in ("secret", BARE[:10]):
            assert private not in error["message"] + warning + caplog.text


def test_a_body_of_the_wrong_shape_is_not_quoted_with_its_picture(server):
    errors = [
        ollama.error(ollama.generate(server, images=BARE)),
        refusal(send(server, CHAT, user(picture_part(FILE))))["message"],
    ]
    assert all("a picture's data" in error and BARE[:8] not in error for error in errors)


def test_a_picture_that_must_not_shrink_is_refused_only_if_it_would(server):
    strict = {"transformations": {"oversized_image": "error"}}
    accepted(server, MESSAGES, user([IMAGE | strict]))
    refused = send(server, MESSAGES, user([IMAGE | strict | {"detail": "low"}]))
    assert "would see 1 by 200" in refused.json()["error"]["message"]


def test_over_the_count_the_oldest_pictures_go_some_at_a_time(server):
    parts = [picture_part(png(width)) for width in range(1, 12)]
    assert "--max-pictures" in refusal(send(server, CHAT, user(parts[:9])))["message"]
    for old, new, first_shown in ((7, 1, 1), (8, 1, 3), (9, 1, 3), (10, 1, 5), (1, 8, 2)):
        messages = [*user(parts[:old]), ANSWER, *user(parts[old : old + new])]
        reply = accepted(server, CHAT, messages)
        widths = [width for width in range(1, 12) if shown(width) in server.last_prompt()]
        assert widths == list(range(first_shown, old + new + 1))
        assert ("--max-pictures" in str(reply.get("warnings"))) == (first_shown > 1)


def test_an_animation_comes_with_a_warning(server):
    file = saved(noise(4, 4), "GIF", save_all=True, append_images=[noise(4, 4, seed=1)])
    (warning,) = accepted(server, CHAT, user([picture_part(file)]))["warnings"]
    assert warning.endswith("first frame of an animation: messages[0].content[0].")


def test_a_model_that_sees_still_refuses_other_files(server):
    part = {"type": "file", "file": {"file_data": in_base64(b"%PDF-1.4")}}
    assert "only text and pictures" in refusal(send(server, CHAT, user([part])))["message"]


def test_a_prompt_of_ids_may_hold_row_tokens(server):
    ids = accepted(server, "/tokenize", user([IMAGE]))["tokens"]
    seen = len(server.vision.seen)
    assert server.text(ids) == "Hello there."
    assert len(server.vision.seen) == seen


def test_a_tower_that_does_not_load_fails_only_requests_with_pictures(server, monkeypatch):
    monkeypatch.setattr(server.vision, "load_fault", "its files are damaged")
    assert "its files are damaged" in refusal(send(server, CHAT, user([IMAGE])), 503)["message"]
    assert server.said() == "Hello there."


def test_truncation_weighs_pictures_and_drops_them_whole():
    history = []
    for width in (150, 100, 20):
        history += [*user([picture_part(png(width))]), ANSWER]
    with serve_seeing(context=256) as server:
        reply = accepted(server, RESPONSES, history[:-1], truncation="auto")
        assert "dropped 2 of 5 items" in reply["warnings"][0]
        assert server.last_prompt().count("<row>") == 120


def test_a_stored_conversation_keeps_its_newest_pictures_within_the_budget():
    def ask(width, previous=None):
        part = INPUT_IMAGE | {"image_url": data_url(saved(noise(width, 1000)))}
        return accepted(server, RESPONSES, user([part]), previous_response_id=previous)

    with serve_seeing(stored_responses=60_000) as server:
        second = ask(5, ask(4)["id"])
        assert "warnings" not in second
        third = ask(6, second["id"])
        assert server.last_prompt().count("<row>") == 4 + 5 + 6
        assert third["store"] is True
        assert "without its oldest pictures" in third["warnings"][0]

        last = accepted(server, RESPONSES, "Go", previous_response_id=third["id"])
        assert shown(6) in server.last_prompt()
        assert shown(4) not in server.last_prompt()
        assert "previous_response[0].content[0]" in last["warnings"][0]


def test_the_default_limits_take_a_thread_of_photos():
    photo = picture_part(saved(noise(8, 8), "JPEG") + bytes(7 * 2**20))
    with serve_seeing() as server:
        assert "warnings" not in accepted(server, CHAT, [*user([photo]), ANSWER, *user([photo])])


def test_the_lists_say_which_models_see(server):
    blind_model = replace(scripted_model(), vision_refusal="its mmproj file is missing")
    with serve_models(blind_model) as blind:
        for client, sees in ((server, True), (blind, False)):
            assert client.get("/v1/models").json()["data"][0]["vision"] is sees
            (listed,) = client.get("/api/tags").json()["models"]
            details = client.post("/api/show", json={"model": listed["name"]}).json()
            assert ("vision" in listed["capabilities"]) is sees
            assert ("vision" in details["capabilities"]) is sees
        assert "mmproj file is missing" in refusal(send(blind, CHAT, user([IMAGE])))["message"]
