"""What the server counts, for Prometheus. No label holds anything that a client has sent."""

from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Info

from .replica import Failure, Outcome

SECONDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)
TEXTS = (1, 2, 4, 8, 16, 32, 64, 128, 256, 1024)
TENTHS = tuple(tenth / 10 for tenth in range(1, 11))


class Metrics:
    """The figures of one server."""

    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ours: dict[str, Any] = {"namespace": "attnflow", "registry": self.registry}
        self.requests = Counter("requests", "Requests for answers.", ["status"], **ours)
        self.seconds = Histogram("request_seconds", "Time to answer.", buckets=SECONDS, **ours)
        self.waiting = Gauge("waiting_requests", "Requests in the queue.", **ours)
        self.batches = Histogram("batch_texts", "Texts in a batch.", buckets=TEXTS, **ours)
        self.confidence = Histogram("confidence", "Of each answer.", buckets=TENTHS, **ours)
        self.problems = Counter("problems", "Answers with a kind of problem.", ["kind"], **ours)
        self.model = Info("model", "The version that is being served.", **ours)
        self.failed_loads = Counter("failed_loads", "New versions that did not load.", **ours)

    def count_answers(self, outcome: Outcome) -> None:
        """Count the confidence and the problems of each answer to a request."""
        if isinstance(outcome, Failure):
            return
        for answer in outcome:
            self.confidence.observe(answer["confidence"])
            for kind in {problem["kind"] for problem in answer["problems"]}:
                self.problems.labels(kind).inc()
