"""The body of a message, and the request that it decodes to."""

from functools import partial
from typing import Annotated, Literal

from pydantic import Field

from gateway.dialects.anthropic.history import InputMessage, read_history
from gateway.dialects.anthropic.tools import InputTool, Toolbox
from gateway.dialects.shared.constraint_fields import ConstraintFields
from gateway.dialects.shared.content import Parts, message_of, read_parts
from gateway.dialects.shared.context import RequestBody
from gateway.dialects.shared.formats import Format, ReasoningEffort, Thinking
from gateway.dialects.shared.sampling import SamplingFields
from gateway.dialects.shared.schema import Integer, JsonObject, Schema, refused
from gateway.dialects.shared.template_date import TemplateDate
from gateway.dialects.shared.warnings import unread_images
from gateway.errors import RequestError, quoted
from gateway.prompt.prompt import Conversation, Message, awaits_more_text
from gateway.reply.constraints import ReplyConstraints
from gateway.requests.request import GenerationRequest

NO_EDITS = "context_management is not applied: the model is given the whole conversation."
NO_TASK_BUDGET = "output_config.task_budget is not applied: only max_tokens bounds the reply."
NO_DISPLAY = "thinking.display is not applied: reasoning is returned whole."
OWN_HISTORY = "The server keeps no messages; send them all"


class ToolChoice(Schema):
    type: Literal["auto", "any", "tool", "none"] = "auto"
    name: str = ""
    disable_parallel_tool_use: bool = False


class OutputConfig(Schema):
    format: Format = Format()
    effort: ReasoningEffort | None = None
    task_budget: object = None


class ContextManagement(Schema):
    edits: list[JsonObject] = []

    @property
    def would_edit(self) -> bool:
        """Claude Code sends an edit that keeps everything."""
        return any(edit.get("keep") not in ("all", {"type": "all"}) for edit in self.edits)


class CountBody(SamplingFields, ConstraintFields):
    messages: list[InputMessage] = Field(min_length=1)
    system: Parts = []
    tools: list[InputTool] = []
    tool_choice: ToolChoice = ToolChoice()
    thinking: Thinking | None = None
    output_config: OutputConfig = OutputConfig()
    output_format: Format = Format()
    context_management: ContextManagement = ContextManagement()
    chat_template_kwargs: JsonObject = {}
    template_date: TemplateDate | None = None
    mcp_servers: Annotated[object, refused("The server calls no other server", unless=[[]])] = None
    thread: Annotated[object, refused(OWN_HISTORY)] = None
    container: Annotated[object, refused("The server runs no code")] = None

    def read(self, limits: RequestBody) -> tuple[Conversation, list[str]]:
        """The conversation, and warnings of what the model is not given."""
        messages = self._messages()
        toolbox = self._toolbox(limits)
        # The body's own check does not see the tools that messages add.
        limits.check_limit("max_tools", len(toolbox.tools), "messages")
        warnings = toolbox.warnings()
        images = [message.images for message in self.messages]
        warnings += unread_images(images, "blocks of the type image")
        if self.context_management.would_edit:
            warnings.append(NO_EDITS)
        if self.output_config.task_budget:
            warnings.append(NO_TASK_BUDGET)
        conversation = Conversation(
            messages=messages,
            ending="continue" if awaits_more_text(messages[-1]) else "reply",
            reasoning_effort=self._reasoning_effort(),
            template_variables=self.chat_template_kwargs,
            constraints=self._constraints(toolbox),
            template_date=self.template_date,
        )
        return conversation, warnings

    def _messages(self) -> list[Message]:
        last = self.messages[-1]
        if last.role == "user" and "content" not in last.model_fields_set:
            param = f"messages[{len(self.messages) - 1}].content"
            raise RequestError(f"{param}: Field required.", param)
        messages = read_history(self.messages)
        if self.system:
            messages.insert(0, message_of("system", read_parts(self.system, "system")))
        if not messages:
            raise RequestError("messages: there is nothing to respond to.", "messages")
        return messages

    def _toolbox(self, limits: RequestBody) -> Toolbox:
        toolbox = Toolbox(partial(limits.check_limit, "max_schema_size", param="messages"))
        for index, tool in enumerate(self.tools):
            toolbox.declare(tool, f"tools[{index}]")
        for index, message in enumerate(self.messages):
            toolbox.apply(message.content, f"messages[{index}].content")
        return toolbox

    def _reasoning_effort(self) -> ReasoningEffort | None:
        effort = self.output_config.effort
        for message in self.messages:
            effort = message.output_config.effort or effort
        if self.thinking:
            return self.thinking.effort(effort)
        return effort

    def _constraints(self, toolbox: Toolbox) -> ReplyConstraints:
        tools = toolbox.tools
        output_format = self.only_format(
            self.output_config.format.to_output_format("output_config.format"),
            self.output_format.to_output_format("output_format"),
        )
        choice = self.tool_choice
        parallel = not choice.disable_parallel_tool_use
        match choice.type:
            case "tool":
                if choice.name in toolbox.server_tools:
                    problem = f"this server runs no tools, so it cannot call {quoted(choice.name)}"
                    raise RequestError(f"tool_choice: {problem}.", "tool_choice")
                return ReplyConstraints(
                    tools, "required", [choice.name], parallel=False, output_format=output_format
                )
            case "any":
                return ReplyConstraints(
                    tools, "required", parallel=parallel, output_format=output_format
                )
            case "auto" | "none":
                return ReplyConstraints(
                    tools, choice.type, parallel=parallel, output_format=output_format
                )


class MessagesBody(CountBody):
    max_tokens: Integer = Field(ge=1)
    stop: list[str] = Field([], alias="stop_sequences")
    stream: bool = False
    compaction: Annotated[object, refused("Ask the model for a summary in a message")] = None
    resumption: Annotated[object, refused(OWN_HISTORY, unless=[{"type": "disabled"}])] = None

    # These do not change the reply.
    metadata: object = None
    service_tier: object = None
    cache_control: object = None

    def to_request(self, limits: RequestBody) -> GenerationRequest[Conversation]:
        conversation, warnings = self.read(limits)
        if self.thinking and self.thinking.display not in (None, "summarized"):
            warnings.append(NO_DISPLAY)
        return GenerationRequest(
            input=conversation,
            input_param="messages",
            sampling=self.to_sampling(),
            max_tokens=self.max_tokens,
            reasoning_budget=self.thinking.budget_tokens if self.thinking else None,
            warnings=warnings,
        )
