"""The thread that does all device work, and the way to it from the event loop."""

import asyncio
import logging
import threading
from collections import deque
from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any, TypeVar

from backends.protocol import Backend, DeviceLost, Embedder, EmbedderInput, Floats
from gateway.engine.embedding_queue import EmbeddingJob
from gateway.engine.generator import Generator
from gateway.engine.job import Delta, Job
from gateway.engine.limits import EngineLimits
from gateway.engine.progress import PromptProgress
from gateway.engine.scheduler import Output, Scheduler
from gateway.engine.trace import Tracer
from gateway.errors import GenerationError

log = logging.getLogger(__name__)

MAX_UNREAD = 512  # deltas; past this, a request waits for its client
TICK_SECONDS = 1.0

Result = TypeVar("Result")
_Message = tuple[int, Delta | GenerationError]
_Mailbox = asyncio.Queue[_Message]
_Arrival = list[Generator] | EmbeddingJob | Callable[[], None]


class Engine:
    """Made and used on the event loop. Only `_work` runs on the device thread."""

    def __init__(self, limits: EngineLimits, trace: Tracer | None = None) -> None:
        self.scheduler = Scheduler(limits, trace)
        self.failure: GenerationError | None = None  # once set, nothing more is generated
        self.has_died = False  # only a new process can serve again
        self.device_lost = False
        self._loop = asyncio.get_running_loop()
        self.stopped: asyncio.Future[None] = self._loop.create_future()  # done with `failure`
        self._arrivals: SimpleQueue[_Arrival | None] = SimpleQueue()
        self._listeners: dict[Generator, tuple[_Mailbox, int]] = {}
        self._pending_calls: set[asyncio.Future[Any]] = set()
        self._thread = threading.Thread(target=self._work, name="device", daemon=True)
        self._thread.start()

    async def generate(
        self,
        jobs: Sequence[Job],
        progress: Mapping[int, PromptProgress],
        follow_ups: deque[tuple[int, Job]] | None = None,
    ) -> AsyncGenerator[tuple[int, Delta] | None]:
        """Yields each job's index with its deltas, and None for each tick in which nothing came.

        It keeps up the `progress` of the jobs whose index is there. Closing cancels what is left.
        What the reader of a delta puts into `follow_ups` starts before the jobs that still wait.
        """
        mailbox: _Mailbox = asyncio.Queue()
        waiting = deque(enumerate(jobs))
        running: dict[int, Generator] = {}

        def start_more() -> None:
            self.check_running()
            # A large batch leaves half of `max_running` to other requests.
            room = max(1, self.scheduler.limits.max_running // 2) - len(running)
            started: list[Generator] = []
            while waiting and len(started) < room:
                index, job = waiting.popleft()
                running[index] = self.scheduler.generator_for(job, mailbox, progress.get(index))
                self._listeners[running[index]] = (mailbox, index)
                started.append(running[index])
            if started:
                self._arrivals.put(started)

        try:
            start_more()
            while running:
                if mailbox.empty():
                    for generator in running.values():
                        generator.paused = False
                message = await _next_within_a_tick(mailbox)
                if message is None:
                    yield None
                    continue
                index, delta = message
                if isinstance(delta, GenerationError):
                    raise GenerationError(str(delta), delta.status)
                if delta.finish:
                    del self._listeners[running.pop(index)]
                    if waiting:
                        start_more()
                yield index, delta
                if follow_ups:
                    waiting.extendleft(reversed(follow_ups))
                    follow_ups.clear()
                    start_more()
        finally:
            for generator in running.values():
                generator.cancelled = True
                del self._listeners[generator]

    async def embed(
        self,
        embedder: Embedder,
        inputs: Sequence[EmbedderInput],
        progress: Sequence[PromptProgress],
        *,
        exact: bool = False,
    ) -> list[Floats]:
        """A vector for each input. Cancelling drops what is left."""
        if not inputs:
            return []
        job = EmbeddingJob(embedder, inputs, progress, exact=exact)
        return await self._send(job, job.future)

    async def between_steps(self, work: Callable[[], Result]) -> Result:
        """Runs a short piece of device work that is not generation."""
        future: Future[Result] = Future()

        def run() -> None:
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(work())
                except Exception as fault:
                    log.exception("A request failed")
                    future.set_exception(GenerationError(f"The model failed: {fault}"))

        return await self._send(run, future)

    async def forget(self, backend: Backend) -> None:
        """Drops all that the engine still holds of a model that no request is using."""

        def drop() -> None:
            self.scheduler.drop_cancelled()
            self.scheduler.forget(backend)

        await self.between_steps(drop)

    def check_running(self) -> None:
        if self.failure:
            # A new exception, since raising the same one again would grow its traceback.
            raise GenerationError(str(self.failure), self.failure.status)

    def abort(self, reason: GenerationError) -> None:
        """Fails every request, now and from now on."""
        if self.failure is None:
            self.failure = reason
            self.stopped.set_result(None)
        self._deliver([(generator, reason) for generator in self._listeners])
        for call in self._pending_calls:
            if not call.done():
                call.set_exception(GenerationError(str(reason), reason.status))

    async def close(self) -> None:
        self._arrivals.put(None)
        await asyncio.to_thread(self._thread.join)

    async def _send(self, arrival: _Arrival, future: Future[Result]) -> Result:
        self.check_running()
        self._arrivals.put(arrival)
        waiting = asyncio.wrap_future(future)
        self._pending_calls.add(waiting)
        try:
            return await waiting
        finally:
            self._pending_calls.discard(waiting)
            future.cancel()  # after an abort too

    def _deliver(self, outputs: list[Output]) -> None:
        for generator, output in outputs:
            if listener := self._listeners.get(generator):
                mailbox, index = listener
                mailbox.put_nowait((index, output))
                generator.paused = mailbox.qsize() > MAX_UNREAD

    def _work(self) -> None:
        try:
            while self._receive_arrivals():
                self._step()
        except BaseException as fault:
            log.exception("The device thread has died")
            self.device_lost = isinstance(fault, DeviceLost)
            reason = GenerationError(f"The engine has stopped: {fault!r}", status=503)
            self._loop.call_soon_threadsafe(self._die, reason)

    def _die(self, reason: GenerationError) -> None:
        self.has_died = True
        self.abort(reason)

    def _receive_arrivals(self) -> bool:
        """Sleeps while there is nothing to do. False means that the engine is closing."""
        while self.scheduler.is_idle or not self._arrivals.empty():
            arrivals = self._arrivals.get()
            if arrivals is None:
                return False
            if callable(arrivals):
                arrivals()
                return True
            if isinstance(arrivals, EmbeddingJob):
                self.scheduler.encoders.add(arrivals)
            else:
                self.scheduler.generators += arrivals
        return True

    def _step(self) -> None:
        if outputs := self.scheduler.step():
            self._loop.call_soon_threadsafe(self._deliver, outputs)


async def _next_within_a_tick(mailbox: _Mailbox) -> _Message | None:
    if not mailbox.empty():
        return mailbox.get_nowait()
    try:
        async with asyncio.timeout(TICK_SECONDS):
            return await mailbox.get()
    except TimeoutError:
        return None
