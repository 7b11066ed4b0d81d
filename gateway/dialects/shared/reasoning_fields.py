"""The ways in which chat clients switch reasoning and bound it. Each provider has its own."""

from typing import Annotated

from pydantic import AliasChoices, BeforeValidator, Field

from gateway.dialects.shared.foreign_fields import REASONING_APART
from gateway.dialects.shared.formats import ReasoningEffort, Thinking
from gateway.dialects.shared.sampling import lowest_limit
from gateway.dialects.shared.schema import Integer, Schema, refused


class ReasoningOptions(Schema):
    """OpenRouter's form."""

    enabled: bool | None = None
    effort: ReasoningEffort | None = None
    max_tokens: Integer = Field(-1, ge=-1)
    exclude: Annotated[object, refused(REASONING_APART, unless=[False])] = None


def _switch_as_thinking(value: object) -> object:
    if isinstance(value, bool):
        return {"type": "enabled" if value else "disabled"}
    return value


def _switch_as_options(value: object) -> object:
    if isinstance(value, bool):
        return {"enabled": value}
    return value


class ReasoningFields(Schema):
    reasoning_effort: ReasoningEffort | None = None
    reasoning: Annotated[ReasoningOptions, BeforeValidator(_switch_as_options)] = ReasoningOptions()
    thinking: Annotated[Thinking | None, BeforeValidator(_switch_as_thinking)] = None
    enable_thinking: bool | None = None
    thinking_token_budget: Integer = Field(
        -1,
        ge=-1,
        validation_alias=AliasChoices(
            "thinking_token_budget",
            "thinking_budget",
            "thinking_budget_tokens",
            "reasoning_budget_tokens",
        ),
    )

    def to_effort(self) -> ReasoningEffort | None:
        effort = self.reasoning_effort or self.reasoning.effort
        switches = [self.enable_thinking, self.reasoning.enabled]
        if self.thinking:
            switches.append(self.thinking.type != "disabled")
        if False in switches:
            return "none"
        if True in switches:
            return effort or "medium"
        return effort

    def to_reasoning_budget(self) -> int | None:
        budget_tokens = self.thinking.budget_tokens if self.thinking else None
        return lowest_limit(budget_tokens, self.thinking_token_budget, self.reasoning.max_tokens)
