"""The counters and histograms of /metrics. Labels hold only routes, statuses and served names."""

import time
from collections.abc import Callable

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from gateway.requests.timings import Timings

BUCKET_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 120)


class Metrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self.requests = self._counter("requests", "Requests that have ended.", "route", "status")
        self.prompt_tokens = self._counter("prompt_tokens", "Prompt tokens read.", "model")
        self.cached_tokens = self._counter(
            "cached_tokens", "Prompt tokens from the prefix cache.", "model"
        )
        self.cache_hits = self._counter(
            "prefix_cache_hits", "Prompts that began from the cache.", "model"
        )
        self.generated_tokens = self._counter("generated_tokens", "Tokens generated.", "model")
        self.first_token = self._histogram(
            "time_to_first_token_seconds", "From arrival to the first token."
        )
        self.token_gap = self._histogram("token_gap_seconds", "Between the steps of a reply.")

    def add_gauge(self, name: str, description: str, read: Callable[[], float]) -> None:
        Gauge(f"stateroom_{name}", description, registry=self.registry).set_function(read)

    def total_generated_tokens(self) -> int:
        total = 0.0
        for family in self.generated_tokens.collect():
            total += sum(s.value for s in family.samples if s.name.endswith("_total"))
        return int(total)

    def _counter(self, name: str, description: str, *labels: str) -> Counter:
        return Counter(f"stateroom_{name}", description, labels, registry=self.registry)

    def _histogram(self, name: str, description: str) -> Histogram:
        return Histogram(
            f"stateroom_{name}",
            description,
            ["model"],
            buckets=BUCKET_SECONDS,
            registry=self.registry,
        )


class RequestMetrics:
    """The `UsageListener` that adds one request's usage and timing to the server's metrics."""

    def __init__(self, metrics: Metrics, model: str, timings: Timings) -> None:
        self._metrics = metrics
        self._model = model
        self._timings = timings
        self._last_step_by_job: dict[int, float] = {}
        # These two are used for every token, so their label is looked up once.
        self._generated_tokens = metrics.generated_tokens.labels(model)
        self._token_gap = metrics.token_gap.labels(model)

    def first_token(self) -> None:
        self._metrics.first_token.labels(self._model).observe(self._timings.total)

    def prompt_read(self, tokens: int, cached_tokens: int) -> None:
        metrics = self._metrics
        metrics.prompt_tokens.labels(self._model).inc(tokens)
        metrics.cached_tokens.labels(self._model).inc(cached_tokens)
        metrics.cache_hits.labels(self._model).inc(int(cached_tokens > 0))

    def tokens_generated(self, job_index: int, tokens: int) -> None:
        now = time.perf_counter()
        if job_index in self._last_step_by_job:
            self._token_gap.observe(now - self._last_step_by_job[job_index])
        self._last_step_by_job[job_index] = now
        self._generated_tokens.inc(tokens)
