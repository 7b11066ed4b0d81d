"""A request's tokens against those of transformers' processors, with the real chat templates."""

import pytest

from gateway.catalog.catalog import load_catalog
from gateway.settings import Settings
from tests.support import qwen_models, siglip_models
from tests.support.scripted_vision import noise, picture_part, png, saved, text_part
from tests.support.servers import serve_catalog, user
from tests.support.templates import real_template

pytestmark = pytest.mark.exhaustive

PICTURES = [noise(90, 50), noise(20, 70), noise(9, 9)]


def conversation(first, second, third):
    return [
        {"role": "system", "content": [text_part("Be brief.")]},
        *user([first, text_part("What is this? ")]),
        {"role": "assistant", "content": [text_part("Noise.")]},
        *user([text_part("And\n"), second, third, text_part("\nthese?")]),
    ]


@pytest.mark.parametrize(
    ("model_type", "template"),
    [
        ("idefics3", "smolvlm"),
        ("gemma3", "gemma3"),
        ("qwen3_vl", "qwen3_vl"),
        ("qwen3_5", "qwen3_5_think"),
    ],
)
def test_a_conversation_has_the_tokens_of_the_processor(tmp_path, model_type, template):
    if model_type.startswith("qwen"):
        processor = qwen_models.processor_of(qwen_models.save_model(tmp_path, model_type))
    else:
        siglip_models.save_model(tmp_path, model_type)
        processor = siglip_models.processor_of(tmp_path, model_type)
    source = real_template(template)
    (tmp_path / "chat_template.jinja").write_text(source)
    text = processor.tokenizer.apply_chat_template(
        conversation(*[{"type": "image"}] * 3),
        chat_template=source,
        tokenize=False,
        add_generation_prompt=True,
    )
    (want,) = processor(text=[text], images=[PICTURES], add_special_tokens=False)["input_ids"]

    messages = conversation(*(picture_part(saved(picture)) for picture in PICTURES))
    with serve_catalog(load_catalog([str(tmp_path)], Settings(backend="cpu"))) as client:
        assert client.post("/tokenize", json={"messages": messages}).json()["tokens"] == list(want)
        sliver = client.chat(user([picture_part(png(3000))]), max_tokens=1)
        assert sliver.status_code == 200, sliver.text
