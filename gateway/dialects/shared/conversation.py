"""A conversation in the form of OpenAI's chat, which /tokenize takes too."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from pydantic import Field

from gateway.dialects.shared.custom_tools import CustomTool
from gateway.dialects.shared.formats import Function, OutputFormatFields
from gateway.dialects.shared.messages import ChatMessage
from gateway.dialects.shared.reasoning_fields import ReasoningFields
from gateway.dialects.shared.schema import JsonObject, Schema, validate
from gateway.dialects.shared.template_date import TemplateDate
from gateway.dialects.shared.warnings import unread_images
from gateway.errors import RequestError, quoted
from gateway.prompt.prompt import Conversation, Message, Role, awaits_more_text
from gateway.reply.constraints import ReplyConstraints, Tool

NO_PROCESSOR_SETTINGS = "mm_processor_kwargs has no effect; use detail, or --max-picture-tokens."


def to_role(role: Role | Literal["developer"]) -> Role:
    if role == "developer":
        return "system"
    return role


class ChatTool(Schema):
    type: Literal["function", "custom"] = "function"
    function: Function | None = None
    custom: CustomTool | None = None

    def to_tool(self, param: str) -> Tool:
        declared = self.custom if self.type == "custom" else self.function
        if declared is None:
            raise RequestError(f"{param}.{self.type}: Field required.", f"{param}.{self.type}")
        return declared.to_tool()


class ConversationFields(OutputFormatFields, ReasoningFields):
    messages: list[ChatMessage] = Field(min_length=1)
    chat_template_kwargs: JsonObject = {}
    template_date: TemplateDate | None = None
    add_generation_prompt: bool | None = None
    continue_final_message: bool | None = None
    tools: list[ChatTool] = []
    tool_choice: object = "auto"
    parallel_tool_calls: bool = True
    mm_processor_kwargs: object = None  # vLLM's settings for scaling pictures

    def read(self) -> tuple[Conversation, list[str]]:
        """The conversation, and warnings of what the model is not given."""
        messages = self._messages()
        warnings = self._picture_warnings(messages)
        for tool in self.tools:
            if tool.type == "custom" and tool.custom:
                warnings += tool.custom.warnings()
        conversation = Conversation(
            messages=messages,
            ending=self._ending(messages),
            reasoning_effort=self.to_effort(),
            template_variables=self.chat_template_kwargs,
            constraints=self._constraints(),
            template_date=self.template_date,
        )
        return conversation, warnings

    def _picture_warnings(self, messages: Sequence[Message]) -> list[str]:
        images = [message.images for message in self.messages]
        warnings = unread_images(images, "parts of the type image_url")
        attachments = [each for message in messages for each in message.attachments]
        if self.mm_processor_kwargs and any(each.is_picture for each in attachments):
            warnings.append(NO_PROCESSOR_SETTINGS)
        return warnings

    def _messages(self) -> list[Message]:
        messages = []
        for index, given in enumerate(self.messages):
            messages += given.to_messages(f"messages[{index}]")
        last = self.messages[-1]
        if last.role == "user" and last.content is None:
            param = f"messages[{len(self.messages) - 1}].content"
            raise RequestError(f"{param}: Field required.", param)
        return messages

    def _ending(self, messages: Sequence[Message]) -> Literal["reply", "continue", "none"]:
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
        if neither_given and awaits_more_text(messages[-1]):
            return "continue"
        return "reply"

    def _constraints(self) -> ReplyConstraints:
        tools = [tool.to_tool(f"tools[{index}]") for index, tool in enumerate(self.tools)]
        constraints = ReplyConstraints(
            tools, parallel=self.parallel_tool_calls, output_format=self.to_output_format()
        )
        match self.tool_choice:
            case "none" | "auto" | "required" as tool_choice:
                return replace(constraints, tool_choice=tool_choice)
            case {"function": {"name": str(name)}} | {"custom": {"name": str(name)}}:
                return replace(
                    constraints, tool_choice="required", allowed_names=[name], parallel=False
                )
            case {
                "allowed_tools": {
                    "mode": "auto" | "required" as tool_choice,
                    "tools": list(allowed),
                }
            }:
                named = (validate(ChatTool, tool, "tool_choice") for tool in allowed)
                names = [tool.to_tool("tool_choice").name for tool in named]
                return replace(constraints, tool_choice=tool_choice, allowed_names=names)
        raise RequestError(
            f"tool_choice: {quoted(self.tool_choice)} cannot be enforced.", "tool_choice"
        )
