"""Ways to constrain a reply beside a dialect's own, as vLLM, SGLang and llama-server name them."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated

import pydantic_core
from pydantic import BeforeValidator, ConfigDict, Field

from gateway.dialects.shared.schema import JsonObject, Schema, refused
from gateway.errors import RequestError
from gateway.reply.constraints import OutputFormat
from gateway.surrogates import mend_json

FIXED_WHITESPACE = "The white space in JSON cannot be chosen; use a grammar"
OWN_SCHEMA = "Set additionalProperties in the schema"
WRAPPER_KEYS = frozenset({"type", "json_schema", "schema", "name", "description", "strict"})


def _as_schema(value: object) -> object:
    """SGLang takes a schema as the text of its JSON, and vLLM takes that too."""
    if isinstance(value, str):
        try:
            value = pydantic_core.from_json(mend_json(value), allow_inf_nan=False)
        except ValueError as fault:
            raise ValueError(f"Input should be a JSON schema: {fault}") from fault
    return value


def _json_format(given: JsonObject | None, param: str) -> OutputFormat:
    """Clients also send the wrappers of `response_format`. As a schema, one constrains nothing."""
    if given and ("name" in given or given.keys() <= WRAPPER_KEYS):
        match given:
            case {"json_schema": dict(wrapper)}:
                return _json_format(wrapper, param)
            case {"schema": dict(schema)}:
                return OutputFormat("json", schema, param, given.get("strict") is True)
    return OutputFormat("json", given, param)


SchemaOrText = Annotated[JsonObject, BeforeValidator(_as_schema, JsonObject | str)]


class StructuredOutputs(Schema):
    model_config = ConfigDict(extra="forbid")  # a key that we do not know may be a constraint

    json_: SchemaOrText | None = Field(None, alias="json")
    json_object: bool = False
    regex: str = ""
    choice: list[str] = []
    grammar: str = ""

    whitespace_pattern: Annotated[object, refused(FIXED_WHITESPACE)] = None
    disable_any_whitespace: Annotated[object, refused(FIXED_WHITESPACE, unless=[False])] = None
    disable_additional_properties: Annotated[object, refused(OWN_SCHEMA, unless=[False])] = None
    disable_fallback: object = None  # chooses among vLLM's grammar libraries

    def to_formats(self) -> Iterator[OutputFormat]:
        yield _json_format(self.json_, "structured_outputs.json")
        if self.json_object:
            yield OutputFormat("json", {"type": "object"}, "structured_outputs.json_object")
        yield OutputFormat("regex", self.regex, "structured_outputs.regex")
        yield OutputFormat("choice", self.choice, "structured_outputs.choice")
        yield OutputFormat("grammar", self.grammar, "structured_outputs.grammar")


class ConstraintFields(Schema):
    regex: str = ""
    choice: list[str] = []
    grammar: str = ""
    ebnf: str = ""
    json_schema: SchemaOrText | None = None
    guided_json: SchemaOrText | None = None
    guided_regex: str = ""
    guided_choice: list[str] = []
    guided_grammar: str = ""
    guided_whitespace_pattern: Annotated[object, refused(FIXED_WHITESPACE)] = None
    structured_outputs: StructuredOutputs = StructuredOutputs()

    def only_format(self, *own: OutputFormat | None) -> OutputFormat | None:
        """The one format that these fields and the dialect's `own` ask for."""
        formats = [given for given in (*own, *self._formats()) if given and _is_set(given)]
        if not formats:
            return None
        first, *others = formats
        for other in others:
            # A client that does not know its server says the same thing in several ways.
            if (other.kind, other.value) != (first.kind, first.value):
                raise RequestError(
                    f"Give only one of {first.param} and {other.param}.", other.param
                )
        return replace(first, strict=any(given.strict for given in formats))

    def _formats(self) -> Iterator[OutputFormat]:
        yield OutputFormat("regex", self.regex, "regex")
        yield OutputFormat("choice", self.choice, "choice")
        yield OutputFormat("grammar", self.grammar, "grammar")
        yield OutputFormat("grammar", self.ebnf, "ebnf")
        yield _json_format(self.json_schema, "json_schema")
        yield _json_format(self.guided_json, "guided_json")
        yield OutputFormat("regex", self.guided_regex, "guided_regex")
        yield OutputFormat("choice", self.guided_choice, "guided_choice")
        yield OutputFormat("grammar", self.guided_grammar, "guided_grammar")
        yield from self.structured_outputs.to_formats()


def _is_set(output_format: OutputFormat) -> bool:
    """The empty schema is a constraint too: it asks for any JSON."""
    return bool(output_format.value) or output_format.value == {}
