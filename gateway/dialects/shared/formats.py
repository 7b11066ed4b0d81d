"""The fields that declare tools and shape a reply, where the dialects agree on them."""

from typing import Annotated, Literal

from pydantic import Field

from gateway.dialects.shared.schema import JsonObject, Schema
from gateway.errors import RequestError
from gateway.reply.constraints import OutputFormat, Tool

ToolName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_.:/-]{1,128}$")]
ReasoningEffort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]


class Function(Schema):
    name: ToolName
    description: str = ""
    parameters: JsonObject = {}
    strict: bool = False

    def to_tool(self) -> Tool:
        return Tool(self.name, self.description, self.parameters, self.strict)


class JsonSchema(Schema):
    description: str = ""
    definition: JsonObject | None = Field(None, alias="schema")
    strict: bool = False


class Format(JsonSchema):
    """Chat nests the schema in `json_schema`; the other dialects have it at this level."""

    type: Literal["text", "json_object", "json_schema"] = "text"
    json_schema: JsonSchema | None = None

    def to_output_format(self, param: str) -> OutputFormat | None:
        if self.type == "text":
            return None
        given = self.json_schema or self
        schema = given.definition
        if schema is None:
            if self.type == "json_schema":
                raise RequestError(f"{param}: a json_schema format needs its schema.", param)
            schema = {"type": "object"}
        if given.description:
            schema = {"description": given.description, **schema}
        return OutputFormat("json", schema, param, given.strict)


class OutputFormatFields(Schema):
    response_format: Format = Format()
    regex: str = ""
    choice: list[str] = []
    grammar: str = ""

    def to_output_format(self) -> OutputFormat | None:
        formats = []
        if json_format := self.response_format.to_output_format("response_format"):
            formats.append(json_format)
        if self.regex:
            formats.append(OutputFormat("regex", self.regex, "regex"))
        if self.choice:
            formats.append(OutputFormat("choice", self.choice, "choice"))
        if self.grammar:
            formats.append(OutputFormat("grammar", self.grammar, "grammar"))
        if len(formats) > 1:
            raise RequestError(
                f"Give only one of {formats[0].param} and {formats[1].param}.", formats[1].param
            )
        return next(iter(formats), None)
