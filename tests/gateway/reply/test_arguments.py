"""A tool's schema holds in every notation, and what the grammar takes is read as valid JSON."""

import json
import random

import jsonschema
import numpy as np
import pytest

from gateway.reply.constraints import ReplyConstraints, Tool
from tests.support.replies import parsed, real_speaker, speaker
from tests.support.schemas import NOTATIONS, TEXT, WHOLE, accepts, each_notation, fields

TREE = {
    "type": "object",
    "properties": {"below": {"type": "array", "items": {"$ref": "#/$defs/T"}}},
}


@each_notation
@pytest.mark.parametrize(
    ("schema", "right", "wrong"),
    [
        ({"anyOf": [TEXT, {"type": "null"}]}, ["none of them", None, ""], []),
        ({"anyOf": [TEXT | {"maxLength": 2}, {"type": "null"}]}, ["é🦊", None], ["abc"]),
        (TEXT | {"minLength": 2, "maxLength": 300}, ["ab", "a</b>\n" * 50], ["a", "a" * 302]),
        (TEXT | {"pattern": r"^\d+$|x"}, ["12", "box"], ["12a"]),
        (TEXT | {"pattern": "(^|/)a$"}, ["a", "b/a"], ["ba"]),
        (TEXT | {"pattern": "@", "maxLength": 40}, ["<a@b>"], ["ab", "@" * 42]),
        (TEXT | {"format": "date"}, ["2027-02-28"], ["2027-02-30", "today"]),
        (TEXT | {"format": "date-time"}, ["2027-01-05T23:59:00.5+01:00"], ["2027-01-05"]),
        (TEXT | {"format": "email"}, ["a.b+c@example.org"], ["a@"]),
        (TEXT | {"format": "ipv6"}, ["::1", "1:2:3:4:5:6:7:8"], ["1::2::3"]),
        (TEXT | {"format": "path"}, ["any thing"], []),
        ({"enum": ["a", "ab", 7, None, True]}, ["a", "ab", 7, None, True], ["b", 8, False]),
        (TEXT | {"format": "enum", "enum": ["a", "b"]}, ["a", "b"], ["c"]),
        (TEXT | {"minLength": 2, "enum": ["a", "ab", "é🦊"]}, ["ab", "é🦊"], ["a", "abc"]),
        ({"pattern": "^a", "minimum": 5, "enum": ["a", "b", 4, 5]}, ["a", 5], ["b", 4]),
        (TEXT | {"format": "date", "enum": ["2027-02-28", "now"]}, ["2027-02-28"], ["now"]),
        (TEXT | {"oneOf": [{"const": "a", "title": "A"}, {"enum": ["b", 1]}]}, ["a", "b"], [1]),
        (TEXT | {"anyOf": [{"const": "a"}, {"const": "b"}]}, ["a", "b"], ["c"]),
        ({"type": "array", "prefixItems": [{"type": "integer", "format": "int32"}]}, [[1]], []),
        ({"type": ["string", "array"], "items": WHOLE}, ["[draft] a", [1], "7"], []),
        (WHOLE | {"minimum": 3}, [3], [2, "three"]),
        ({"type": "array", "items": TEXT, "minItems": 1, "maxItems": 2}, [["a", "b"]], [[], [1]]),
        ({"type": "array", "maxItems": 1}, [[], [{"a": [None]}]], [[1, 2]]),
        ({}, ["a", 1.5, False, None, [["a"]], {"a": {"b": "c"}}], []),
        (fields(["b"], a=TEXT, b=WHOLE), [{"b": 1, "x": 2, "a": "c"}], [{"a": "c"}, {"b": "c"}]),
        ({"$ref": "#/$defs/T"}, [{"below": [{"below": []}, {}]}], [{"below": [1]}]),
        ({"$ref": "#/properties/other"}, [4], ["four"]),
        ({"type": "array", "prefixItems": [{"$ref": "#/properties/other"}]}, [[4]], [[0.5]]),
    ],
)
def test_a_value_must_fit_its_schema(name, schema, right, wrong):
    parameters = fields(value=schema, other=WHOLE) | {"$defs": {"T": TREE}, "$id": "f"}
    assert [value for value in right if not accepts(name, parameters, {"value": value})] == []
    assert [value for value in wrong if accepts(name, parameters, {"value": value})] == []


@pytest.mark.parametrize("name", ["qwen3", "gemma4"])
@pytest.mark.parametrize("required_count", [3, 66])
def test_many_arguments_may_come_in_any_order(name, required_count):
    keys = [f"k{index}" for index in range(70)]
    parameters = fields(keys[:required_count], **dict.fromkeys(keys, WHOLE))
    order = [*reversed(keys[:64]), *keys[66:], *keys[64:66]]
    assert accepts(name, parameters, dict.fromkeys(order, 1))
    assert accepts(name, parameters, dict.fromkeys(order[:-1], 1)) == (required_count < 66)


@each_notation
def test_an_argument_cannot_come_twice(name):
    model = speaker(name)
    constraints = ReplyConstraints([Tool("f", "", fields(k1=WHOLE, k2=WHOLE))])
    reply = model.format.calls.write([("f", '{"k1": 5, "k2": 6}')])
    assert model.takes(reply, constraints)
    assert not model.takes(reply.replace("k2", "k1"), constraints)


@each_notation
def test_undeclared_arguments_need_the_schemas_leave(name):
    assert accepts(name, {"type": "object"}, {"any": "a", "thing": 1})
    assert not accepts(name, fields(), {"any": 1})
    parameters = fields(a={"type": "boolean"}) | {"additionalProperties": WHOLE}
    assert accepts(name, parameters, {"ab": 1, "a": True})
    assert not accepts(name, parameters, {"a": 1})


@each_notation
def test_a_call_that_is_cut_off_is_no_valid_json(name):
    model = speaker(name)
    constraints = ReplyConstraints([Tool("f", "", fields(first=TEXT, second=WHOLE))])
    reply = model.format.calls.write([("f", '{"first": "a", "second": 73}')])
    for end in range(reply.index("first"), reply.index("73") + 3):
        ((_, arguments),) = parsed(model.format, reply[:end], (), constraints, "over")
        with pytest.raises(json.JSONDecodeError):
            json.loads(arguments)


@pytest.mark.parametrize("name", ["qwen3_6", "glm5"])
@pytest.mark.parametrize(
    ("other", "text", "value"),
    [
        (WHOLE | {"minimum": 10}, "5", 15),
        ({"enum": [1, 2]}, "3", 2),
        ({"const": True}, "false", True),
        ({"type": "array", "items": WHOLE}, '["a"]', [1, 2]),
        (fields(["a"], a=WHOLE, b=TEXT), "{}", {"b": "é\n", "a": 1}),
        ({"$ref": "#/$defs/T"}, '{"below": 1}', {"below": [{}]}),
    ],
)
def test_bare_text_stays_a_string_unless_it_fits_the_other_schema(name, other, text, value):
    parameters = fields(value={"anyOf": [other, TEXT]}) | {"$defs": {"T": TREE}}
    assert accepts(name, parameters, {"value": text})
    assert accepts(name, parameters, {"value": value})


@pytest.mark.parametrize("name", ["qwen3_6", "glm5"])
def test_a_number_that_would_be_read_as_a_string_is_not_taken(name):
    model = speaker(name)
    constraints = ReplyConstraints([Tool("f", "", fields(value={"enum": ["a", 71]}))])
    reply = model.format.calls.write([("f", '{"value": 71}')])
    assert model.takes(reply, constraints)
    assert not model.takes(reply.replace("71", " 71"), constraints)


def test_an_optional_key_that_nothing_fits_does_not_cost_a_json_tool_its_other_keys():
    parameters = fields(a=TEXT, b=WHOLE | {"minimum": 5, "maximum": 1})
    assert accepts("qwen3", parameters, {"a": "x"})
    assert not accepts("qwen3", parameters, {"b": 3})


def test_the_most_tools_that_a_request_may_have_can_be_chosen_among():
    model = speaker("gptoss")  # it has the most spellings
    constraints = ReplyConstraints([Tool(f"f{index}") for index in range(512)])
    matcher = model.grammars.for_reply(constraints, "possible").matcher
    assert matcher.consume_tokens(model.generated(model.format.calls.write([("f511", "{}")])))


@each_notation
def test_a_choice_among_the_arguments_is_enforced(name):
    either = {"anyOf": [{"required": ["a"]}, {"required": ["b"]}]}
    parameters = fields(a=TEXT, b=TEXT) | either
    assert accepts(name, parameters, {"a": "x"})
    assert accepts(name, parameters, {"b": "y", "a": "x"})
    assert not accepts(name, parameters, {})


@pytest.mark.parametrize("name", [*NOTATIONS, "lfm2_2_5", "gptoss", "glm5", "muse_glimmer"])
def test_whatever_the_grammar_allows_is_read_as_valid_calls(name):
    """Tokens are drawn from the mask, which also shows that no path is a dead end."""
    inner = fields(["n"], n=WHOLE, flag={"type": "boolean"}, word=TEXT | {"maxLength": 3})
    parameters = fields(
        ["text"],
        text=TEXT,
        short={"anyOf": [TEXT | {"pattern": "^[a-c]{1,3}$"}, {"type": "null"}]},
        items={"type": "array", "items": inner | {"additionalProperties": False}, "maxItems": 2},
        free={"type": "object", "additionalProperties": TEXT},
    )
    constraints = ReplyConstraints([Tool("f", "", parameters), Tool("f2")], "required")
    model = speaker(name)
    vocabulary = model.vocabulary
    start = model.grammars.for_reply(constraints, "over").matcher
    favoured = {*vocabulary.encode("\"'\\,:)]} \n"), *vocabulary.special_ids.values()}
    closers = [vocabulary.encode(tag) for tag in ("</parameter>", "</atem:parameter>")]
    closers += [vocabulary.encode(tag) for tag in ("</｜DSML｜ parameter>", "</arg_value>", "',")]
    draws = random.Random(0)
    checked = 0
    for _ in range(16):
        matcher = start.deep_copy()
        ids = []
        while not matcher.is_stopped() and len(ids) < 1500:
            mask = np.frombuffer(matcher.compute_bitmask(), np.uint8)
            allowed = np.flatnonzero(np.unpackbits(mask, bitorder="little")).tolist()
            tokens = draws.choice(closers)
            if draws.random() < 0.7 or matcher.validate_tokens(tokens) < len(tokens):
                tokens = draws.choices(allowed, [20 if t in favoured else 1 for t in allowed])
            assert matcher.consume_tokens(tokens), matcher.get_error()
            ids += tokens
        if matcher.is_stopped():
            blocks = model.read(vocabulary.decode(ids), constraints, "over")
            assert blocks
            for tool, arguments in blocks:
                jsonschema.validate(arguments, parameters if tool == "f" else {"const": {}})
                checked += tool == "f"
    assert checked >= 5


def test_long_strings_do_not_exhaust_the_lexer_of_a_real_vocabulary():
    model = real_speaker("qwen3_6")
    form = model.format
    prose = "The <b>ferry</b> to 東京 leaves at 9."
    schemas = {
        "long": TEXT | {"minLength": 1, "maxLength": 5000},
        "short": TEXT | {"maxLength": 256, "pattern": "ferry"},
        "line": TEXT | {"pattern": "^.{1,2000}$"},
        "link": TEXT | {"format": "uri", "minLength": 1, "maxLength": 2083},
        "list": {"type": "array", "items": TEXT | {"maxLength": 5000}},
    }
    arguments = {
        "long": prose,
        "short": prose,
        "line": prose,
        "link": "https://a.invalid/b",
        "list": [prose],
    }
    constraints = ReplyConstraints([Tool("f", "", fields(**schemas))])
    reply = form.calls.write([("f", json.dumps(arguments, ensure_ascii=False))])
    for spelling in (reply, reply.replace('"', "'")):
        matcher = model.grammars.for_reply(constraints, "over").matcher
        for token in model.generated(spelling):
            matcher.compute_bitmask()
            assert matcher.consume_token(token), matcher.get_error()


def test_reasoning_beside_the_most_tools_does_not_exhaust_the_lexer_of_a_real_vocabulary():
    model = real_speaker("qwen3_6")
    form = model.format
    draws = random.Random(0)
    tools = [Tool("".join(draws.choices("abcdefghij_", k=20))) for _ in range(512)]
    reply = f"Is <b> like {form.calls.open[0]}? " + form.calls.write([(tools[-1].name, "{}")])
    matcher = model.grammars.for_reply(ReplyConstraints(tools), "open").matcher
    for token in model.generated(reply):
        matcher.compute_bitmask()
        assert matcher.consume_token(token), matcher.get_error()
    assert not matcher.is_error()
