"""Pictures over HTTP to tiny Qwen models with the real chat templates, against transformers."""

import json

import numpy as np
import pytest

from backends.models.runner import Runner
from backends.system.hardware import HardwareOptions, choose_hardware
from gateway.catalog.catalog import Catalog, Entry
from gateway.catalog.loader import ModelLoader
from gateway.settings import ModelEntry, Settings
from tests.support.checkpoints import VOCABULARY, reference_model
from tests.support.engines import ROOMY
from tests.support.qwen_models import PICTURES, processor_of, save_model
from tests.support.scripted_vision import picture_part, saved, text_part
from tests.support.servers import first_choice, serve_catalog
from tests.support.templates import real_template

TEMPLATES = {"qwen3_vl": "qwen3_vl", "qwen3_5": "qwen3_5_think"}
REPLY_TOKENS = 6
TOOLS = [
    {
        "type": "function",
        "function": {"name": "look", "description": "Looks.", "parameters": {"type": "object"}},
    }
]


def in_a_user_message(parts, arguments):
    content = [parts[0], text_part("Or this? "), parts[1], parts[2]]
    return {"messages": [{"role": "user", "content": content}]}


def in_a_tool_result(parts, arguments):
    call = {"id": "1", "type": "function", "function": {"name": "look", "arguments": arguments}}
    messages = [
        {"role": "user", "content": [text_part("Find this: "), parts[0]]},
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": [parts[1], text_part("and"), parts[2]]},
    ]
    return {"messages": messages, "tools": TOOLS}


@pytest.fixture(scope="module", params=TEMPLATES)
def client(request, tmp_path_factory):
    folder = save_model(tmp_path_factory.mktemp("served-qwen"), request.param)
    (folder / "chat_template.jinja").write_text(real_template(TEMPLATES[request.param]))
    config = json.loads((folder / "config.json").read_text())
    config["text_config"]["max_position_embeddings"] = 4096  # a token is a byte here
    (folder / "config.json").write_text(json.dumps(config))

    hardware = choose_hardware(HardwareOptions(backend="cpu", threads=1))
    loader = ModelLoader.of(ModelEntry(model=str(folder)), Settings(), hardware, first=True)
    catalog = Catalog([Entry("qwen", "chat", 0, loader)], ROOMY, hardware, Settings())
    with serve_catalog(catalog) as client:
        client.folder = folder
        yield client


def reference_logprobs(folder, inputs, reply):
    """From a run with its cache, which keeps the pictures' shift of positions for the reply."""
    start = inputs["input_ids"].shape[1]
    result = reference_model(folder).generate(
        **inputs,
        max_new_tokens=len(reply),
        prefix_allowed_tokens_fn=lambda _, ids: [reply[len(ids) - start]],
        output_logits=True,
        return_dict_in_generate=True,
    )
    rows = zip(result.logits, reply, strict=True)
    return [logits[0].log_softmax(-1)[token].item() for logits, token in rows]


@pytest.mark.parametrize("conversation", [in_a_user_message, in_a_tool_result])
def test_the_prompt_and_the_logprobs_are_those_of_transformers(client, monkeypatch, conversation):
    spans = []
    submit = Runner.submit
    monkeypatch.setattr(Runner, "submit", lambda self, fed: spans.extend(fed) or submit(self, fed))
    ours = conversation([picture_part(saved(picture)) for picture in PICTURES], '{"at": "sky"}')
    only_bytes = dict.fromkeys(range(256, VOCABULARY), -100)
    response = client.chat(**ours, logprobs=True, max_tokens=REPLY_TOKENS, logit_bias=only_bytes)
    reply = first_choice(response)["logprobs"]["content"]
    assert len(reply) == REPLY_TOKENS

    processor = processor_of(client.folder)
    theirs = conversation([{"type": "image"}] * 3, {"at": "sky"})
    text = processor.tokenizer.apply_chat_template(
        theirs["messages"], theirs.get("tools"), add_generation_prompt=True, tokenize=False
    )
    inputs = processor(text=[text], images=PICTURES, return_tensors="pt", add_special_tokens=False)
    assert list(spans[-1].cache.prompt) == inputs["input_ids"][0].tolist()
    want = reference_logprobs(client.folder, inputs, [token["bytes"][0] for token in reply])
    np.testing.assert_allclose([token["logprob"] for token in reply], want, atol=2e-4, rtol=0)
