"""Any schema is accepted. What cannot be enforced is named, or refused if it is strict."""

import json
import random

import jsonschema
import pytest

from gateway.errors import RequestError
from gateway.prompt.prompt import Message
from gateway.reply.constraints import OutputFormat, ReplyConstraints, Tool
from gateway.reply.schemas.losses import MOST_WARNINGS
from gateway.reply.schemas.simplify import simplified
from tests.support.draws import drawn_reply
from tests.support.replies import real_speaker, speaker
from tests.support.schemas import TEXT, WHOLE, accepts, each_notation, fields, loosened

VALUE = "#/properties/value"
LIST = {"type": "array"}
ROW = fields(["row"], row=WHOLE)
LABEL = fields(["label"], label=TEXT)
CAT = fields(["kind"], kind={"const": "cat"}, lives=WHOLE)
DOG = fields(["kind"], kind={"const": "dog"}, lives={"const": 1})
UNTYPED_CAT = {"properties": CAT["properties"]}
UNTYPED_DOG = {"properties": DOG["properties"]}

ENFORCED = [
    ({"oneOf": [ROW, LABEL]}, [{"row": 1}, {"label": "a"}], [{"row": 1, "label": "a"}, {}]),
    ({"oneOf": [CAT, DOG]}, [{"lives": 9, "kind": "cat"}], [{"lives": 9, "kind": "dog"}]),
    ({"oneOf": [WHOLE | {"maximum": 5}, WHOLE | {"minimum": 3}]}, [2, 6], [3, 5]),
    (
        {"allOf": [fields(["kind"], kind=TEXT), {"oneOf": [UNTYPED_CAT, UNTYPED_DOG]}]},
        [{"lives": 9, "kind": "cat"}],
        [{"lives": 9, "kind": "dog"}, {"kind": "fox"}],
    ),
    (TEXT | {"pattern": r"^(?:^\d+$|x)$"}, ["12", "x"], ["1a", "ax", "xa"]),
    ({"allOf": [ROW, LABEL]}, [{"label": "a", "row": 1}], [{"row": 1}]),
    (
        TEXT | {"not": {"enum": ["", "a.", "ab", "a.é"]}, "maxLength": 3},
        ["a", "ax", "a.b", "abc", "é"],
        ["", "a.", "ab", "a.é", "abcd"],
    ),
    (
        fields(["kind"], kind=TEXT, lives=WHOLE)
        | {"if": UNTYPED_CAT, "then": {"required": ["lives"]}},
        [{"kind": "cats"}, {"kind": "cat", "lives": 9}],
        [{"kind": "cat"}],
    ),
    (WHOLE | {"not": {"enum": [0, 7]}}, [-1, 1, 8], [0, 7]),
    (
        fields(unit=TEXT, size=WHOLE)
        | {"if": {"required": ["unit"]}, "then": {"required": ["size"]}},
        [{}, {"unit": "m", "size": 2}],
        [{"unit": "m"}],
    ),
    (fields(a=TEXT, b=TEXT) | {"dependentRequired": {"a": ["b"]}}, [{"b": ""}], [{"a": ""}]),
    (LIST | {"items": {"enum": ["a", "b"]}, "uniqueItems": True}, [["b", "a"]], [["a", "a"]]),
    (LIST | {"items": [WHOLE, TEXT], "additionalItems": False}, [[1, "a"]], [["a"], [1, "a", 2]]),
    (
        {"type": "object", "patternProperties": {"^x-": WHOLE}, "additionalProperties": False},
        [{"x-a": 1}],
        [{"x-a": "b"}, {"y": 1}],
    ),
    (
        fields(["n"], n=WHOLE) | {"patternProperties": {"^n$": {"minimum": 3}}},
        [{"n": 3}],
        [{"n": 2}],
    ),
    ({"type": "object", "propertyNames": {"pattern": "^[a-c]$"}}, [{"a": 1}], [{"d": 1}]),
    (fields(a=TEXT, b=TEXT) | {"maxProperties": 1}, [{"b": ""}], [{"a": "", "b": ""}]),
    (
        fields(a=TEXT, b=TEXT, c=TEXT) | {"minProperties": 2, "additionalProperties": False},
        [{"c": "", "a": ""}],
        [{"a": ""}],
    ),
    (
        LIST | {"items": {"enum": [1, 2, 3]}, "uniqueItems": True, "minItems": 1, "maxItems": 2},
        [[3], [3, 1]],
        [[], [1, 2, 3]],
    ),
    ({"type": "number", "minimum": 0, "exclusiveMinimum": True}, [0.5], [0]),
    ({"type": "number", "exclusiveMinimum": 0, "maximum": 0.5}, [0.001, 0.5], [0]),
    ({"type": "number", "minimum": -1.5, "exclusiveMaximum": -1}, [-1.001], [-1]),
    (WHOLE | {"minimum": -(2**63), "maximum": 2**63 - 1}, [-(2**62), 2**62], [2**63]),
    ({"type": "number", "minimum": -3.4e38, "maximum": 3.4e38}, [-2.5], [10**39]),
    (WHOLE | {"multipleOf": 5, "x-unit": "kg", "format": "int32", "default": 1}, [10], [1]),
    ({"const": {"a": [1]}}, [{"a": [1]}], [{"a": [2]}]),
    ({"$ref": "#size"}, [4], [0.5]),
    ({"$ref": "#/components/a~1b/0"}, [True], [1]),
    ({"$ref": "stock.json#/$defs/Size"}, [4], [0.5]),
]
AROUND = {
    "$id": "https://example.invalid/stock.json",
    "$defs": {"Size": WHOLE | {"$anchor": "size"}},
    "components": {"a/b": [{"type": "boolean"}]},
}
# The schema, the keyword that is given up, a value that it alone rules out, and another bad value.
LOOSENED = [
    (TEXT | {"pattern": "^(?!-)[a-z-]+$"}, "pattern", "-a", "A"),
    (TEXT | {"pattern": r"^([ab])\1$", "maxLength": 2}, "pattern", "ab", "ca"),
    (TEXT | {"pattern": "(", "maxLength": 1}, "pattern", "a", "abc"),
    (TEXT | {"pattern": "^(a{200}){200}$", "maxLength": 1}, "pattern", "a", "abc"),
    (TEXT | {"pattern": "^a*$", "minLength": 20_000}, "minLength", "a", "b"),
    (TEXT | {"pattern": r"^\d\d:\d\d$", "format": "time"}, "format", "07:30", "noon"),
    (LIST | {"items": TEXT, "uniqueItems": True}, "uniqueItems", ["a", "a"], [1]),
    (LIST | {"items": WHOLE, "contains": {"const": 1}}, "contains", [2], []),
    (TEXT | {"not": {"pattern": "^a"}, "maxLength": 1}, "not", "a", "bcd"),
    (WHOLE | {"$ref": "#/$defs/Gone"}, "$ref", 1, 0.5),
    (WHOLE | {"$ref": "https://example.invalid/other.json"}, "$ref", 1, 0.5),
    (WHOLE | {"minimum": 5, "maximum": 1}, "", 3, 0.5),
]
MALFORMED = [
    {"type": 5},
    {"type": "string", "maxLength": "many"},
    {"type": "string", "pattern": "("},
    {"type": "object", "properties": []},
    {"type": "object", "required": [{}]},
    {"anyOf": 1},
    {"enum": "ab"},
    {"$ref": 1},
    {"$ref": VALUE},
    "string",
]
KEYS = [f"key_{index}" for index in range(600)]
CHOICES = [f"choice {index * 7919}" for index in range(2000)]
LARGE = {
    "choices": (fields(["a"], a={"enum": CHOICES}), {"a": CHOICES[-1]}),
    "titled choices": (
        fields(["a"], a={"oneOf": [{"const": each, "title": each} for each in CHOICES]}),
        {"a": CHOICES[-1]},
    ),
    "optional keys": (fields(**dict.fromkeys(KEYS, WHOLE)), {KEYS[3]: 1, KEYS[-1]: 2}),
}


def as_format(schema, *, strict=False):
    return ReplyConstraints(output_format=OutputFormat("json", schema, "response_format", strict))


def refusal_of(name, constraints):
    with pytest.raises(RequestError) as raised:
        speaker(name).grammars.for_reply(constraints, "over")
    return str(raised.value)


@each_notation
@pytest.mark.parametrize(("schema", "right", "wrong"), ENFORCED)
def test_what_a_grammar_can_say_is_enforced_whole(name, schema, right, wrong):
    parameters = fields(["value"], value=schema) | AROUND
    assert loosened(name, parameters) == set()
    assert [value for value in right if not accepts(name, parameters, {"value": value})] == []
    assert [value for value in wrong if accepts(name, parameters, {"value": value})] == []


@each_notation
@pytest.mark.parametrize(("schema", "keyword", "let_in", "kept_out"), LOOSENED)
def test_only_what_it_cannot_say_is_loosened(name, schema, keyword, let_in, kept_out):
    parameters = fields(["value"], value=schema, other=WHOLE)
    assert loosened(name, parameters) == {(VALUE, keyword)}
    assert accepts(name, parameters, {"value": let_in})
    assert not accepts(name, parameters, {"value": kept_out})
    assert not accepts(name, parameters, {"value": let_in, "other": 0.5})


@each_notation
@pytest.mark.parametrize("schema", [*(row[0] for row in LOOSENED), *MALFORMED])
def test_a_strict_tool_is_refused_where_another_gets_a_warning(name, schema):
    parameters = fields(["value"], value=schema)
    good = Tool("good", "", fields(a=TEXT), strict=True)
    (warning,) = speaker(name).grammar(ReplyConstraints([good, Tool("f", "", parameters)])).warnings
    cause = warning.removeprefix("Not enforced in the schema of the tool f: ")
    assert f"at '{VALUE}' (" in cause
    refusal = refusal_of(name, ReplyConstraints([good, Tool("f", "", parameters, strict=True)]))
    assert refusal == f"The strict schema of the tool f cannot be enforced: {cause}"


@pytest.mark.parametrize(("schema", "keyword", "let_in", "kept_out"), LOOSENED)
def test_a_format_is_loosened_as_a_tool_is(schema, keyword, let_in, kept_out):
    model = speaker("qwen3")
    whole = fields(["value"], value=schema)
    (warning,) = model.grammar(as_format(whole)).warnings
    assert f"response_format: {keyword or 'the value'} at '{VALUE}'" in warning
    assert model.takes(json.dumps({"value": let_in}), as_format(whole))
    assert not model.takes(json.dumps({"value": kept_out}), as_format(whole))
    assert "strict schema of response_format" in refusal_of("qwen3", as_format(whole, strict=True))


def test_a_dynamic_reference_is_followed_only_if_it_has_one_target():
    item = WHOLE | {"$dynamicAnchor": "item"}
    parameters = fields(["value"], value={"$dynamicRef": "#item"}, first=item)
    assert not accepts("qwen3", parameters, {"value": "a"})
    parameters["properties"]["second"] = item | {"$id": "inner.json"}
    assert loosened("qwen3", parameters) == {(VALUE, "$dynamicRef")}


def test_the_model_is_shown_what_is_loosened():
    tool = Tool("f", "", fields(slug=TEXT | {"pattern": "^(?!-)[a-z-]+$"}))
    assert "^(?!-)[a-z-]+$" in speaker("qwen3").prompt([Message("user", "Hello")], [tool])


def test_the_warnings_of_many_tools_are_few_and_name_each_tool():
    parameters = fields(tags=LIST | {"uniqueItems": True})
    tools = [Tool(f"tool_{letter}", "", parameters) for letter in "abcdefghijklmnopqrst"]
    warnings = speaker("qwen3").grammar(ReplyConstraints(tools)).warnings
    assert len(warnings) == MOST_WARNINGS
    assert [tool.name for tool in tools if tool.name not in " ".join(warnings)] == []


@each_notation
@pytest.mark.parametrize("parameters", [{}, fields(), {"properties": {}, "description": "None."}])
def test_a_tool_with_no_parameters_gets_no_arguments(name, parameters):
    assert accepts(name, parameters, {})
    assert not accepts(name, parameters, {"city": "Paris"})


def test_parameters_that_are_no_object_are_given_up_whole_where_arguments_have_names():
    parameters = TEXT | {"enum": ["a", "b"]}
    assert loosened("qwen3", parameters) == set()
    assert loosened("qwen3_6", parameters) == {("#", "")}


@pytest.mark.parametrize("name", ["qwen3", "qwen3_6"])
@pytest.mark.parametrize("case", LARGE)
def test_a_large_schema_runs_to_the_end_of_a_reply_on_a_real_vocabulary(name, case):
    model = real_speaker(name)
    schema, value = LARGE[case]
    call = model.format.calls.write([("f", json.dumps(value))])
    as_tool = ReplyConstraints([Tool("f", "", schema, strict=True)], "required")
    for constraints, reply in (as_tool, call), (as_format(schema, strict=True), json.dumps(value)):
        matcher = model.grammars.for_reply(constraints, "over").matcher
        for token in model.generated(reply):
            matcher.compute_bitmask()
            assert matcher.consume_token(token), matcher.get_error()


def test_a_choice_among_hundreds_of_tagged_objects_is_enforced_whole():
    options = [fields(["kind"], kind={"const": key}, size=WHOLE) for key in KEYS]
    parameters = fields(value={"oneOf": options})
    assert loosened("qwen3", parameters) == set()
    assert accepts("qwen3", parameters, {"value": {"kind": KEYS[-1]}})


def test_options_that_share_a_tag_must_still_differ():
    either = fields(["kind"], kind={"enum": ["cat", "dog"]})
    parameters = fields(value={"oneOf": [either, fields(["kind"], kind={"const": "cat"})]})
    assert accepts("qwen3", parameters, {"value": {"kind": "dog"}})
    assert not accepts("qwen3", parameters, {"value": {"kind": "cat"}})


@pytest.mark.parametrize(
    ("schema", "keyword"),
    [
        (TEXT | {"allOf": [{"pattern": f"^.{{0,{9 + n}}}$"} for n in range(13)]}, "pattern"),
        ({"type": "object", "allOf": [fields(**{key: TEXT}) for key in KEYS]}, "allOf"),
        ({"type": "object", "propertyNames": {"enum": list(map(str, range(40_000)))}}, ""),
    ],
)
def test_what_piles_up_is_loosened_before_it_takes_minutes_to_plan(schema, keyword):
    assert {loss.keyword for loss in simplified(schema).losses} == {keyword}


@pytest.mark.parametrize(
    ("kind", "value"), [("regex", "a{20000}"), ("grammar", "start: /(ab){10000}/")]
)
def test_a_small_grammar_that_dictates_a_huge_text_is_refused(kind, value):
    constraints = ReplyConstraints(output_format=OutputFormat(kind, value, kind))
    assert refusal_of("qwen3", constraints).startswith(f"{kind} cannot be enforced: it dictates")


def test_a_schema_beyond_a_grammars_size_keeps_its_outer_levels():
    inner = {key: fields(**dict.fromkeys(KEYS[:60], WHOLE)) for key in KEYS}
    parameters = fields(["n"], n=WHOLE, inner=fields(**inner))
    assert (f"#/properties/inner/properties/{KEYS[-1]}", "") in loosened("qwen3", parameters)
    assert accepts("qwen3", parameters, {"n": 1, "inner": {KEYS[-1]: {KEYS[0]: "a"}}})
    assert not accepts("qwen3", parameters, {"inner": {}})
    strict = ReplyConstraints([Tool("f", "", parameters, strict=True)])
    assert "too large" in refusal_of("qwen3", strict)


@pytest.mark.parametrize("schema", [row[0] for row in ENFORCED])
def test_whatever_a_formats_grammar_allows_fits_its_schema(schema):
    """Tokens are drawn from the mask, which also shows that no path is a dead end."""
    model = speaker("qwen3")
    whole = fields(["value"], value=schema) | AROUND | {"additionalProperties": False}
    matcher = model.grammar(as_format(whole, strict=True), "over").matcher
    draws = random.Random(0)
    replies = [drawn_reply(model.vocabulary, matcher, draws) for _ in range(4)]
    assert any(replies)
    is_old_draft = "additionalItems" in schema or schema.get("exclusiveMinimum") is True
    validator = jsonschema.Draft4Validator if is_old_draft else jsonschema.Draft202012Validator
    for reply in filter(None, replies):
        validator(whole).validate(json.loads(reply))
