"""The one stream of events. Every generating route reads it, streamed or whole."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator

from gateway.engine.engine import Engine
from gateway.engine.job import Job
from gateway.requests.events import Event
from gateway.requests.plan import Plan
from gateway.requests.request import Input
from gateway.requests.timings import Timings
from gateway.requests.usage import UsageListener


async def stream_events(
    plan: Plan[Input], engine: Engine, listener: UsageListener, timings: Timings
) -> AsyncGenerator[Event | None]:
    """Yields None about once a second while nothing happens. Closing cancels what is left.

    The usage and the timings include an event by the time it comes.
    """
    usage = plan.usage
    parser = plan.parser
    timings.note_submitted()
    # All jobs go in one call, so that the scheduler can treat them as one request.
    follow_ups: deque[tuple[int, Job]] = deque()
    outputs = engine.generate(plan.jobs, usage.prompt_progress, follow_ups)
    try:
        async for output in outputs:
            if output is None:
                yield None
                continue
            job_index, delta = output
            timings.note_tokens()
            usage.add(job_index, delta, listener)
            if delta.prompt_scores or (delta.finish and parser.is_slow):
                event = await asyncio.to_thread(parser.parse, job_index, delta, usage)
            else:
                event = parser.parse(job_index, delta, usage)
            follow_ups.extend((usage.add_job(job), job) for job in parser.new_jobs())
            yield event
    finally:
        await outputs.aclose()
        usage.count_remaining_prompts(listener)
    if parser.is_slow:
        final_events = await asyncio.to_thread(parser.final_events)
    else:
        final_events = parser.final_events()
    for event in final_events:
        yield event
