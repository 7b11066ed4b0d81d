"""From a request to the engine's jobs. All that a model must refuse is refused here.

Planning renders templates, tokenizes and compiles grammars, so it belongs off the event loop.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, assert_never

from gateway.cancellation import CheckWanted, always_wanted
from gateway.catalog.model import Model
from gateway.engine.job import Job, Sampling
from gateway.prompt.prompt import Conversation
from gateway.requests.delta_parser import DeltaParser
from gateway.requests.jobs import JobBuilder
from gateway.requests.plan_chat import plan_chat
from gateway.requests.plan_completion import plan_completion
from gateway.requests.plan_translation import plan_translation, with_beams_for_alternatives
from gateway.requests.request import (
    CompletionInput,
    GenerationRequest,
    Input,
    InputT_co,
    TranslationInput,
)
from gateway.requests.truncation import messages_to_drop, without
from gateway.requests.usage import Usage
from gateway.translation.languages import Detector


@dataclass(frozen=True)
class Plan(Generic[InputT_co]):
    """A request that is ready to run, once: its parser and its usage advance with the stream."""

    request: GenerationRequest[InputT_co]
    model: Model
    jobs: Sequence[Job]  # none for a translation with no sentence
    parser: DeltaParser
    usage: Usage
    started_at: float  # when planning began, by `time.perf_counter`
    warnings: Sequence[str]  # where the model is given, or held to, less than the request said
    template_date: str | None = None  # the date in the prompt, which a replay must pin
    dropped_messages: Sequence[int] = ()  # of a conversation that was truncated, by index

    @property
    def sampling(self) -> Sampling:
        """The request's settings, with the model's defaults filled in."""
        return self.jobs[0].sampling

    @property
    def replay_seed(self) -> int | None:
        """The seed, if sending it again is sure to give the same reply."""
        if self.jobs[0].is_deterministic:
            return self.jobs[0].seed
        return None


def plan(
    request: GenerationRequest[InputT_co],
    model: Model,
    tenant: str,
    detector: Detector,
    check_wanted: CheckWanted = always_wanted,
) -> Plan[InputT_co]:
    started_at = time.perf_counter()
    request = with_beams_for_alternatives(request, model)
    builder = JobBuilder(request, model, tenant, check_wanted)
    given: Input = request.input
    dropped: Sequence[int] = ()
    match given:
        case Conversation():
            dropped = messages_to_drop(given, request, model, check_wanted)
            jobs, parser = plan_chat(without(given, dropped), request, model, builder)
        case CompletionInput():
            jobs, parser = plan_completion(given, request, model, builder)
        case TranslationInput():
            jobs, parser = plan_translation(given, request, model, builder, detector)
        case _:
            assert_never(given)
    usage = Usage(jobs, model.vocabulary.unknown_id)
    return Plan(
        request=request,
        model=model,
        jobs=jobs,
        parser=parser,
        usage=usage,
        started_at=started_at,
        warnings=builder.warnings,
        template_date=builder.template_date,
        dropped_messages=dropped,
    )
