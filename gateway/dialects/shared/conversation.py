"""A conversation in the form of OpenAI's chat, which /tokenize takes too."""

from dataclasses import replace
from typing import Annotated, Literal

from pydantic import AliasChoices, BeforeValidator, Field

from gateway.dialects.shared.content import TEXT_ONLY, TextPart, string_as_parts, text_of
from gateway.dialects.shared.formats import Function, OutputFormatFields, ReasoningEffort
from gateway.dialects.shared.schema import JsonObject, Schema, refused, validate
from gateway.errors import RequestError, quoted
from gateway.prompt.prompt import Conversation, Message, Role, ToolCall
from gateway.reply.constraints import ReplyConstraints

OLD_FUNCTIONS = "This older form is not supported; use tools"
LANGUAGE_FIELDS = {"source_lang_code", "target_lang_code"}


def to_role(role: Role | Literal["developer"]) -> Role:
    if role == "developer":
        return "system"
    return role


class CalledFunction(Schema):
    name: str
    arguments: str = ""


class MessageCall(Schema):
    id: str = ""
    function: CalledFunction

    def to_call(self) -> ToolCall:
        return ToolCall(self.id, self.function.name, self.function.arguments)


class ChatPart(TextPart):
    source_lang_code: str | None = None
    target_lang_code: str | None = None


class ChatMessage(Schema):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: Annotated[list[ChatPart], BeforeValidator(string_as_parts)] = []
    name: str | None = None
    tool_calls: list[MessageCall] = []
    tool_call_id: str | None = None
    reasoning_content: str = Field(
        "", validation_alias=AliasChoices("reasoning_content", "reasoning")
    )
    function_call: Annotated[object, refused(OLD_FUNCTIONS, unless=[{}])] = None
    audio: Annotated[object, refused(TEXT_ONLY, unless=[{}])] = None

    def to_message(self, param: str) -> Message:
        if "content" not in self.model_fields_set and self.role != "assistant":
            raise RequestError(f"{param}.content: Field required.", f"{param}.content")
        if self.tool_calls and self.role != "assistant":
            raise RequestError(
                f"{param}: only the assistant can call a tool.", f"{param}.tool_calls"
            )
        return Message(
            role=to_role(self.role),
            content=text_of(self.content),
            name=self.name,
            calls=[call.to_call() for call in self.tool_calls],
            call_id=self.tool_call_id,
            reasoning=self.reasoning_content,
            languages=self._languages(param),
        )

    def _languages(self, param: str) -> dict[str, str]:
        """TranslateGemma takes them beside the text."""
        languages: dict[str, str] = {}
        for part in self.content:
            for name, code in part.model_dump(include=LANGUAGE_FIELDS, exclude_none=True).items():
                if languages.setdefault(name, code) != code:
                    raise RequestError(f"{param}: its parts differ in {name}.", f"{param}.content")
        return languages


class ChatTool(Schema):
    type: Literal["function"] = "function"
    function: Function


class ConversationFields(OutputFormatFields):
    messages: list[ChatMessage] = Field(min_length=1)
    reasoning_effort: ReasoningEffort | None = None
    chat_template_kwargs: JsonObject = {}
    add_generation_prompt: bool | None = None
    continue_final_message: bool | None = None
    tools: list[ChatTool] = []
    tool_choice: object = "auto"
    parallel_tool_calls: bool = True

    def to_conversation(self) -> Conversation:
        messages = [
            message.to_message(f"messages[{index}]") for index, message in enumerate(self.messages)
        ]
        return Conversation(
            messages=messages,
            ending=self._ending(),
            reasoning_effort=self.reasoning_effort,
            template_variables=self.chat_template_kwargs,
            constraints=self._constraints(),
        )

    def _ending(self) -> Literal["reply", "continue", "none"]:
        if self.continue_final_message and self.add_generation_prompt:
            raise RequestError(
                "continue_final_message and add_generation_prompt cannot both be true.",
                "continue_final_message",
            )
        if self.continue_final_message:
            return "continue"
        if self.add_generation_prompt is False:
            return "none"
        neither_given = self.continue_final_message is None and self.add_generation_prompt is None
        if neither_given and self.messages[-1].role == "assistant":
            return "continue"
        return "reply"

    def _constraints(self) -> ReplyConstraints:
        tools = [tool.function.to_tool() for tool in self.tools]
        constraints = ReplyConstraints(
            tools, parallel=self.parallel_tool_calls, output_format=self.to_output_format()
        )
        match self.tool_choice:
            case "none" | "auto" | "required" as tool_choice:
                return replace(constraints, tool_choice=tool_choice)
            case {"function": {"name": str(name)}}:
                return replace(
                    constraints, tool_choice="required", allowed_names=[name], parallel=False
                )
            case {
                "allowed_tools": {
                    "mode": "auto" | "required" as tool_choice,
                    "tools": list(allowed),
                }
            }:
                names = [validate(ChatTool, tool, "tool_choice").function.name for tool in allowed]
                return replace(constraints, tool_choice=tool_choice, allowed_names=names)
        raise RequestError(
            f"tool_choice: {quoted(self.tool_choice)} cannot be enforced.", "tool_choice"
        )
