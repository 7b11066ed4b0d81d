"""Small schemas, and whether a model's grammar takes a value for one."""

import json

import pytest

from gateway.reply.constraints import ReplyConstraints, Tool
from tests.support.replies import speaker

TEXT = {"type": "string"}
WHOLE = {"type": "integer"}
# A template for each way to write arguments: JSON, tags, Gemma's marks, Python, typed tags.
NOTATIONS = ["qwen3", "qwen3_6", "gemma4", "lfm2_2_5_v4", "deepseekv4_1_flash"]

each_notation = pytest.mark.parametrize("name", NOTATIONS)


def fields(required=(), **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


def accepts(name, parameters, arguments):
    """Whether the grammar takes the call. If so, it must be read back."""
    model = speaker(name)
    constraints = ReplyConstraints([Tool("f", "", parameters)])
    reply = model.format.calls.write([("f", json.dumps(arguments, ensure_ascii=False))])
    if not model.takes(reply, constraints):
        return False
    assert model.read(reply, constraints) == [("f", arguments)]
    return True


def loosened(name, parameters):
    """The place and the keyword of all that is not enforced."""
    grammar = speaker(name).grammar(ReplyConstraints([Tool("f", "", parameters)]))
    return {(loss.place, loss.keyword) for loss in grammar.losses["the tool f"]}
