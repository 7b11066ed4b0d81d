"""What `bench.fuzz` has found, and that its targets still run."""

import struct
from importlib import import_module

import pytest

from backends.checkpoint.gguf.file import open_gguf
from backends.protocol import LoadError
from bench.fuzz.grammars import GRAMMARS
from gateway.reply.constraints import OutputFormat, ReplyConstraints, Tool


@pytest.mark.parametrize("name", ["gguf", "replies", "grammars", "documents"])
def test_each_targets_seeds_pass_its_check(name):
    target = import_module(f"bench.fuzz.{name}")
    seeds = list(target.seeds())
    assert len(seeds) > 5
    for seed in seeds:
        target.check(seed)


def test_a_tensor_with_empty_rows_is_refused(tmp_path):
    entry = struct.pack("<Q1sI2QIQ", 1, b"a", 2, 0, 3, 0, 0)
    (tmp_path / "a.gguf").write_bytes(b"GGUF" + struct.pack("<IQQ", 3, 1, 0) + entry + bytes(64))
    with pytest.raises(LoadError, match="a shape that its type cannot hold"):
        open_gguf([tmp_path / "a.gguf"])


@pytest.mark.parametrize("most", [2**31 - 2, 2**31 - 1, 2**32, 10**30])
@pytest.mark.parametrize("keyword", ["maxProperties", "maxItems", "maxLength"])
def test_a_vast_upper_bound_compiles_and_loses_nothing(keyword, most):
    schema = {"type": "object", "properties": {"a": {keyword: most}}, "additionalProperties": False}
    for constraints in (
        ReplyConstraints([Tool("f", "", schema)]),
        ReplyConstraints(output_format=OutputFormat("json", schema, "format")),
    ):
        grammar = GRAMMARS[0].for_reply(constraints, "possible")
        assert grammar.matcher
        assert grammar.warnings == []
