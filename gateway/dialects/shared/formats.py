"""The fields that declare tools and shape a reply, where the dialects agree on them."""

from typing import Annotated, Literal

from pydantic import Field

from gateway.dialects.shared.constraint_fields import ConstraintFields
from gateway.dialects.shared.schema import Integer, JsonObject, Schema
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


class Thinking(Schema):
    type: Literal["enabled", "adaptive", "between_tools", "disabled"] = "enabled"
    budget_tokens: Integer | None = Field(None, ge=0)
    display: object = None

    def effort(self, given: ReasoningEffort | None) -> ReasoningEffort:
        if self.type == "disabled":
            return "none"
        return given or "medium"


class JsonSchema(Schema):
    description: str = ""
    definition: JsonObject | None = Field(None, alias="schema")
    strict: bool = False


class Format(JsonSchema):
    """Chat nests the schema in `json_schema`; the other dialects have it at this level."""

    type: Literal["text", "json_object", "json_schema"] = "text"
    json_schema: JsonSchema | None = None

    def to_output_format(self, param: str) -> OutputFormat | None:
        given = self.json_schema or self
        schema = given.definition
        is_implied = schema is not None and "type" not in self.model_fields_set
        if self.type == "text" and not is_implied:
            return None
        if schema is None:
            if self.type == "json_schema":
                raise RequestError(f"{param}: a json_schema format needs its schema.", param)
            schema = {"type": "object"}
        if given.description:
            schema = {"description": given.description, **schema}
        return OutputFormat("json", schema, param, given.strict or self.strict)


class OutputFormatFields(ConstraintFields):
    response_format: Format = Format()

    def to_output_format(self) -> OutputFormat | None:
        return self.only_format(self.response_format.to_output_format("response_format"))
