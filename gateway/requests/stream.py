"""The one stream of events. Every generating route reads it, streamed or whole."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

from gateway.engine.engine import Engine
from gateway.requests.events import Event
from gateway.requests.plan import Plan
from gateway.requests.request import Input
from gateway.requests.usage import UsageListener


async def stream_events(
    plan: Plan[Input], engine: Engine, listener: UsageListener
) -> AsyncGenerator[Event]:
    """The plan's usage includes an event by the time it comes. Closing cancels what is left."""
    usage = plan.usage
    parser = plan.parser
    # All jobs go in one call, so that the scheduler can treat them as one request.
    async with aclosing(engine.generate(plan.jobs)) as deltas:
        async for job_index, delta in deltas:
            usage.add(job_index, delta, listener)
            yield parser.parse(job_index, delta, usage)
    for event in parser.final_events():
        yield event
