"""The fields that declare tools and shape a reply, where the dialects agree on them."""

from typing import Annotated, Literal

from pydantic import Field

from gateway.dialects.shared.schema import JsonObject, Schema
from gateway.errors import RequestError
from gateway.reply.expectation import Shape, Tool

ToolName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_.:/-]{1,128}$")]
ReasoningEffort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]


class Function(Schema):
    name: ToolName
    description: str = ""
    parameters: JsonObject = {}

    def to_tool(self) -> Tool:
        return Tool(self.name, self.description, self.parameters)


class JsonSchema(Schema):
    description: str = ""
    definition: JsonObject | None = Field(None, alias="schema")


class Format(JsonSchema):
    """Chat nests the schema in `json_schema`; the other dialects have it at this level."""

    type: Literal["text", "json_object", "json_schema"] = "text"
    json_schema: JsonSchema | None = None

    def to_shape(self, param: str) -> Shape | None:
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
        return Shape("json", schema, param)


class ShapeFields(Schema):
    response_format: Format = Format()
    regex: str = ""
    choice: list[str] = []
    grammar: str = ""

    def to_shape(self) -> Shape | None:
        shapes = []
        if json_shape := self.response_format.to_shape("response_format"):
            shapes.append(json_shape)
        if self.regex:
            shapes.append(Shape("regex", self.regex, "regex"))
        if self.choice:
            shapes.append(Shape("choice", self.choice, "choice"))
        if self.grammar:
            shapes.append(Shape("grammar", self.grammar, "grammar"))
        if len(shapes) > 1:
            raise RequestError(
                f"Give only one of {shapes[0].param} and {shapes[1].param}.", shapes[1].param
            )
        return next(iter(shapes), None)
