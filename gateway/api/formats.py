"""The fields that declare tools and shape a reply, where the dialects agree on them."""

from typing import Annotated, Any, Literal

from pydantic import Field

from gateway.api.body import Schema
from gateway.errors import RequestError
from gateway.reply.expectation import Shape, Tool

ToolName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_.:/-]{1,128}$")]


class Function(Schema):
    name: ToolName
    description: str = ""
    parameters: dict[str, Any] = {}

    def tool(self) -> Tool:
        return Tool(self.name, self.description, self.parameters)


class JsonSchema(Schema):
    description: str = ""
    definition: dict[str, Any] | None = Field(None, alias="schema")


class Format(JsonSchema):
    """Chat nests the schema in `json_schema`; the other dialects have it at this level."""

    type: Literal["text", "json_object", "json_schema"] = "text"
    json_schema: JsonSchema | None = None

    def shape(self, param: str) -> Shape | None:
        given = self.json_schema or self
        if self.type == "text":
            return None
        if self.type == "json_schema" and given.definition is None:
            raise RequestError(f"{param}: a json_schema format needs its schema.", param)
        schema = {"type": "object"} if given.definition is None else given.definition
        return Shape(
            "json",
            {"description": given.description, **schema} if given.description else schema,
            param,
        )


class ShapeFields(Schema):
    response_format: Format = Format()
    regex: str = ""
    choice: list[str] = []
    grammar: str = ""

    def shape(self) -> Shape | None:
        extras = [Shape(kind, getattr(self, kind), kind) for kind in ("regex", "choice", "grammar")]
        shapes = [
            s
            for s in (self.response_format.shape("response_format"), *extras)
            if s and (s.value or s.kind == "json")
        ]
        if len(shapes) > 1:
            raise RequestError(
                f"Give only one of {shapes[0].param} and {shapes[1].param}.", shapes[1].param
            )
        return shapes[0] if shapes else None
