"""Real SmolVLM, through the SDKs."""

import anthropic
import openai
import pytest
from PIL import Image, ImageDraw

from tests.support.scripted_vision import in_base64, picture_part, saved, text_part
from tests.support.servers import serve_process, user

SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
QUESTION = text_part("What color is the circle? Answer in one word.")


@pytest.fixture(scope="module")
def server():
    with serve_process(SMOLVLM, "--backend", "cpu", "--max-picture-tokens", 64) as client:
        yield client


def circle(colour):
    picture = Image.new("RGB", (256, 256), "white")
    ImageDraw.Draw(picture).ellipse((48, 48, 208, 208), colour)
    return saved(picture)


def test_smolvlm_tells_apart_pictures_that_have_the_same_tokens(server):
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key="none") as client:
        messages = user([picture_part(circle("red")), QUESTION])
        first = client.chat.completions.create(
            model=SMOLVLM, messages=messages, max_tokens=4, temperature=0
        )
    with anthropic.Anthropic(base_url=server.url, api_key="none") as client:
        source = {"type": "base64", "media_type": "image/png", "data": in_base64(circle("blue"))}
        messages = user([{"type": "image", "source": source}, QUESTION])
        second = client.messages.create(
            model=SMOLVLM, messages=messages, max_tokens=4, extra_body={"temperature": 0}
        )
    assert "red" in first.choices[0].message.content.lower()
    assert "blue" in second.content[0].text.lower()
