"""What /metrics reports. Labels hold only routes, statuses and the names of served models."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 120)


class Metrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self.requests = self._counter("requests", "Requests answered.", "route", "status")
        self.prompt_tokens = self._counter("prompt_tokens", "Tokens in prompts.", "model")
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

    def gauge(self, name: str, text: str) -> Gauge:
        return Gauge(f"stateroom_{name}", text, registry=self.registry)

    def generated_total(self) -> float:
        samples = (
            sample for family in self.generated_tokens.collect() for sample in family.samples
        )
        return sum(sample.value for sample in samples if sample.name.endswith("_total"))

    def _counter(self, name: str, text: str, *labels: str) -> Counter:
        return Counter(f"stateroom_{name}", text, labels, registry=self.registry)

    def _histogram(self, name: str, text: str) -> Histogram:
        return Histogram(
            f"stateroom_{name}", text, ["model"], buckets=SECONDS, registry=self.registry
        )
