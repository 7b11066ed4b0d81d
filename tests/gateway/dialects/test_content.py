"""Parts of messages as text, the rule for what is not text, and the input of custom tools."""

import base64
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.dialects.shared.content import message_of, read_parts
from gateway.dialects.shared.custom_tools import CustomInputReader, custom_input
from gateway.errors import RequestError
from gateway.pictures.reader import PictureReader
from gateway.prompt.prompt import Attachment, Conversation, Message, ToolCall
from gateway.requests.attachments import read_attachments
from gateway.settings import Limits
from tests.support.scripted import scripted_model

PICTURE = message_of("user", ["Look.", Attachment("picture", "here")])
SYSTEM, USER, ASSISTANT, RESULT = (
    Message(role, "a") for role in ("system", "user", "assistant", "tool")
)
CALL = Message("assistant", "", calls=[ToolCall("1", "look", "{}")])


def read(messages):
    """For a model that cannot see."""
    return read_attachments(Conversation(messages), scripted_model(), PictureReader(Limits()), "")


def encoded(raw):
    return base64.b64encode(raw).decode()


def file(data):
    return {"type": "file", "file": {"filename": "a", "file_data": data}}


def document(**source):
    return {"type": "document", "title": "a", "source": source}


@pytest.mark.parametrize(
    "messages", [[PICTURE], [PICTURE, SYSTEM], [PICTURE, ASSISTANT], [CALL, RESULT, USER, PICTURE]]
)
def test_a_picture_that_the_user_has_just_attached_is_refused(messages):
    with pytest.raises(RequestError, match=r"here: .* picture\. Remove it"):
        read(messages)


@pytest.mark.parametrize(
    "messages",
    [
        [PICTURE, USER],
        [PICTURE, ASSISTANT, USER],
        [PICTURE, CALL, RESULT],
        [USER, CALL, RESULT, PICTURE],
        [USER, CALL, RESULT, SYSTEM, PICTURE],
    ],
)
def test_any_other_picture_is_a_note_and_a_warning(messages):
    conversation, (warning,) = read(messages)
    assert warning.endswith("picture: here.")
    noted = conversation.messages[messages.index(PICTURE)]
    assert noted.content.startswith("Look.\n[The picture here is left out")


def test_a_warning_is_short_however_many_pictures_there_are():
    _, (warning,) = read([*[PICTURE] * 100, USER])
    assert warning.endswith("here, here, here and 97 more.")


def test_a_part_of_an_unknown_type_is_never_refused():
    message = message_of("user", read_parts([{"type": "novelty"}], "content"))
    _, (warning,) = read([message])
    assert "content[0]" in warning


@pytest.mark.parametrize(
    "part",
    [
        file("data:text/plain;base64," + encoded("é b".encode())),
        file("data:video/mp2t;base64," + encoded("é b".encode("utf-16"))),
        file("data:,%C3%A9%20b"),
        {"type": "input_file", "filename": "a", "file_data": encoded("é b".encode())},
        document(type="text", data="é b"),
        document(type="content", content="é b"),
        document(type="base64", media_type="text/csv", data=encoded("é b".encode())),
        {"type": "search_result", "title": "a", "content": [{"type": "text", "text": "é b"}]},
    ],
)
def test_a_text_document_is_text(part):
    message = message_of("user", read_parts([part], "content"))
    assert (message.content, message.attachments) == ("a\né b", [])


@pytest.mark.parametrize(
    "part",
    [
        file(encoded(b"%PDF-1.4")),
        file(encoded(b"PK\x03\x04")),
        file("not base64!"),
        {"type": "file", "file": {"file_id": "file-1"}},
        document(type="url", url="a.pdf"),
        document(type="base64", media_type="application/pdf", data=encoded(b"a")),
    ],
)
def test_any_other_file_is_an_attachment(part):
    assert [piece.kind for piece in read_parts([part], "content")] == ["file"]


@given(st.text('a"\\\né😀u'), st.booleans(), st.integers(1, 7))
def test_a_custom_tools_input_is_the_same_in_pieces_of_any_size(text, ensure_ascii, size):
    arguments = json.dumps({"input": text}, ensure_ascii=ensure_ascii)
    reader = CustomInputReader()
    pieces = [reader.add(arguments[at : at + size]) for at in range(0, len(arguments), size)]
    assert "".join(pieces) == custom_input(arguments) == text
    assert text.startswith(custom_input(arguments[: len(arguments) // 2]))
