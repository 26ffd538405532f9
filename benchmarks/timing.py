"""How a comparison is timed and shown."""

import time
import timeit
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

SHARED_TABLES = Path(__file__).parents[2] / "shared" / "data" / "tables"


def time_best(function: Callable[[], object], time_budget: float = 3.0) -> float:
    """Seconds for the best of up to five warm runs.

    The first run warms up. It also counts, so work slower than `time_budget` runs only twice.
    """
    times: list[float] = []
    while len(times) < 2 or (len(times) < 6 and sum(times) < time_budget):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times)


def time_interleaved(*functions: Callable[[], object], time_budget: float = 8.0) -> list[float]:
    """Like `time_best` for each, but interleaved, so that noise affects all alike."""
    rounds: list[list[float]] = []
    while len(rounds) < 2 or (len(rounds) < 8 and sum(map(sum, rounds)) < time_budget):
        rounds.append([timeit.timeit(function, number=1) for function in functions])
        time.sleep(0.2)  # idle BLAS and XLA threads spin for a while
    return [min(times) for times in zip(*rounds, strict=True)]


@dataclass(frozen=True)
class Comparison:
    label: str
    seconds: float  # foldwise's
    peers: dict[str, float]
    target: float | None  # the minimum ratio of the fastest peer's time to ours
    check: str = ""  # evidence that both sides did the same job

    @property
    def speedup(self) -> float:
        return min(self.peers.values()) / self.seconds

    def __str__(self) -> str:
        ratio, verdict = self.speedup, ""
        if self.target is not None:
            verdict = f" (target {self.target:g}x: {'met' if ratio >= self.target else 'MISSED'})"
        times = {"foldwise": self.seconds, **self.peers}
        lines = [
            ", ".join(f"{name} {_format_duration(time)}" for name, time in times.items()),
            self.check,
        ]
        return "\n    ".join([f"{self.label}: {ratio:.2f}x{verdict}", *filter(None, lines)])


def _format_duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{seconds * scale:.3g} {unit}"
