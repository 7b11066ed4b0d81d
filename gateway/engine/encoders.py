"""The device's work that is not generation: pictures and embeddings."""

from collections.abc import Sequence

from gateway.engine.admission import Failures
from gateway.engine.embedding_queue import EmbeddingJob, EmbeddingQueue
from gateway.engine.generator import Generator
from gateway.engine.job import Picture
from gateway.engine.limits import EngineLimits
from gateway.engine.picture_encoder import PictureEncoder, PictureKey
from gateway.engine.time_share import TimeShare

IDLE_SLICE = 0.02  # seconds, while nothing is generated; then new arrivals are let in


class Encoders:
    def __init__(self, limits: EngineLimits) -> None:
        kept_bytes = int(limits.memory * limits.picture_share) if limits.prefix_cache else 0
        self.pictures = PictureEncoder(kept_bytes)
        self.is_busy = False  # its last turn ended for lack of time, and not of work
        # A text that is longer than a pass can take minutes, which short ones must not wait for.
        self._short_texts = EmbeddingQueue()
        self._long_texts = EmbeddingQueue()
        queues = (self._short_texts, self._long_texts, self.pictures)
        self._shares = [TimeShare(queue.advance) for queue in queues]

    @property
    def is_idle(self) -> bool:
        return not (self._short_texts.jobs or self._long_texts.jobs) and self.pictures.is_idle

    def add(self, job: EmbeddingJob) -> None:
        queue = self._long_texts if job.has_long_text else self._short_texts
        queue.jobs.append(job)

    def take_turn(self, running: Sequence[Generator], seconds_generated: float) -> Failures:
        """Gives the generators the rows that they wait for. Returns those whose picture failed."""
        failures = self._hand_out(running)
        seconds = seconds_generated or IDLE_SLICE
        has_work_left = [share.run(seconds) for share in self._shares]
        self.is_busy = any(has_work_left)
        return failures | self._hand_out([g for g in running if g not in failures])

    def _hand_out(self, running: Sequence[Generator]) -> Failures:
        waiting: list[tuple[Generator, PictureKey, Picture]] = []
        for generator in running:
            if picture := generator.pictures.missing(generator.position):
                generator.progress.has_begun = True  # its pictures can take most of the reading
                key = PictureKey(generator.job.backend, generator.job.tenant, picture.digest)
                waiting.append((generator, key, picture))
        results = self.pictures.exchange({key: picture for _, key, picture in waiting})

        failures: Failures = {}
        for generator, key, picture in waiting:
            result = results.get(key)
            if isinstance(result, Exception):
                failures[generator] = result
            elif result is not None:
                generator.pictures.hold(picture, result)
        return failures
