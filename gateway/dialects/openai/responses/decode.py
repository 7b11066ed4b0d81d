"""From a body, and the stored items that it names, to a request."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import pydantic_core

from gateway.dialects.openai.responses.body import ResponseFields
from gateway.dialects.openai.responses.history import History, PlacedItem, item_type
from gateway.dialects.openai.responses.stored_item import StoredItem
from gateway.dialects.openai.responses.tools import Toolset
from gateway.dialects.shared.context import RequestBody
from gateway.dialects.shared.schema import JsonObject, Schema, validate
from gateway.errors import RequestError, quoted
from gateway.json_size import least_json_length
from gateway.prompt.prompt import Conversation
from gateway.reply.constraints import OutputFormat, ReplyConstraints
from gateway.requests.request import GenerationRequest

NO_COMPACTION = 'context_management is not applied; use truncation: "auto".'
NO_SUMMARY = "Reasoning is not summarised: its item has the whole text, as content."


class AllowedTools(Schema):
    tools: list[JsonObject]
    mode: Literal["none", "auto", "required"] = "auto"


@dataclass(frozen=True)
class Recalled:
    """What the store has of a body's conversation."""

    previous: Sequence[StoredItem]  # up to the end of the previous response
    referenced: Mapping[int, StoredItem]  # by the index of the reference in `input`


@dataclass(frozen=True)
class Decoded:
    body: ResponseFields
    request: GenerationRequest[Conversation]
    history: History
    toolset: Toolset
    items_to_store: Sequence[StoredItem]


def decode(body: ResponseFields, recalled: Recalled, limits: RequestBody) -> Decoded:
    _check_echoed_fields(body, limits)
    history = History(_placed_items(body, recalled, limits), body.instructions)
    toolset = _toolset(body, history, limits)
    conversation = Conversation(
        messages=history.messages,
        reasoning_effort=history.effort or body.to_effort(),
        template_variables=body.chat_template_kwargs,
        constraints=_constraints(body, toolset, _output_format(body, history)),
        template_date=body.template_date,
    )
    request = GenerationRequest(
        input=conversation,
        input_param="input",
        sampling=body.to_sampling(),
        max_tokens=body.max_output_tokens,
        top_logprobs=body.top_logprobs if body.wants_logprobs else None,
        reasoning_budget=body.to_reasoning_budget(),
        may_truncate=body.truncation == "auto",
        warnings=[*history.warnings, *toolset.warnings, *_warnings(body)],
    )
    return Decoded(body, request, history, toolset, _items_to_store(body, recalled))


def _placed_items(
    body: ResponseFields, recalled: Recalled, limits: RequestBody
) -> list[PlacedItem]:
    # A reference is small, and may name a large item many times.
    referenced_bytes = sum(len(stored.json) for stored in recalled.referenced.values())
    limits.check_limit("max_body_size", referenced_bytes, "input")
    items = [
        PlacedItem(stored.read(), f"previous_response[{index}]")
        for index, stored in enumerate(recalled.previous)
    ]
    for index, item in enumerate(body.input):
        if index in recalled.referenced:
            item = recalled.referenced[index].read()
        items.append(PlacedItem(item, f"input[{index}]"))
    if body.input:
        _check_answerable(items[-1])
    return items


def _check_answerable(last: PlacedItem) -> None:
    """Earlier items of these types are left out, but the last is what the client asks for."""
    match item_type(last.item):
        case "item_reference":
            raise RequestError(
                f"{last.param}: the item {quoted(last.item.get('id'))} is not stored. Only those "
                "of recent responses are kept, in memory; send the item itself.",
                last.param,
                code="item_not_found",
                status=404,
            )
        case "compaction_trigger":
            raise RequestError(f"{last.param}: compaction is not supported.", last.param)


def _items_to_store(body: ResponseFields, recalled: Recalled) -> list[StoredItem]:
    if not body.store:
        return []
    given = [
        recalled.referenced.get(index) or StoredItem.of(item)
        for index, item in enumerate(body.input)
    ]
    return [*recalled.previous, *given]


def _check_echoed_fields(body: ResponseFields, limits: RequestBody) -> None:
    """As the tools are, they are written back in each event that has the whole response."""
    for name in ("metadata", "safety_identifier", "prompt_cache_key"):
        limits.check_limit("max_schema_size", least_json_length(getattr(body, name)), name)


def _toolset(body: ResponseFields, history: History, limits: RequestBody) -> Toolset:
    # Each search may find the same tools again, and only the latest counts.
    added = {pydantic_core.to_json(placed.item): placed for placed in reversed(history.added_tools)}
    limits.check_limit("max_tools", len(added), "input")
    limits.check_limit("max_schema_size", sum(map(len, added)), "input")
    toolset = Toolset(body.tools)
    for tool, param in history.added_tools:
        toolset.add(tool, param)
    limits.check_limit("max_tools", len(toolset.tools), "tools")  # with those in namespaces
    return toolset


def _output_format(body: ResponseFields, history: History) -> OutputFormat | None:
    own = body.text.format.to_output_format("text.format") if body.text.format else None
    if history.format:
        own = history.format.to_output_format("input")
    return body.only_format(own, body.response_format.to_output_format("response_format"))


def _constraints(
    body: ResponseFields, toolset: Toolset, output_format: OutputFormat | None
) -> ReplyConstraints:
    # A grammar allows one call or any number, and one is within every `max_tool_calls`.
    parallel = body.parallel_tool_calls and body.max_tool_calls is None
    constraints = ReplyConstraints(toolset.tools, parallel=parallel, output_format=output_format)
    match body.tool_choice:
        case "none" | "auto" | "required" as mode:
            return replace(constraints, tool_choice=mode)
        case {"type": "allowed_tools"}:
            allowed = validate(AllowedTools, body.tool_choice, "tool_choice")
            named = (name for entry in allowed.tools for name in toolset.names_for(entry))
            names = list(dict.fromkeys(named))
            return replace(constraints, tool_choice=allowed.mode, allowed_names=names)
        case dict(chosen) if names := toolset.names_for(chosen):
            return replace(constraints, tool_choice="required", allowed_names=names, parallel=False)
    raise RequestError(
        f"tool_choice: {quoted(body.tool_choice)} cannot be enforced.", "tool_choice"
    )


def _warnings(body: ResponseFields) -> list[str]:
    warnings = []
    if body.context_management:
        warnings.append(NO_COMPACTION)
    if body.reasoning.summary in ("concise", "detailed"):
        warnings.append(NO_SUMMARY)
    return warnings
