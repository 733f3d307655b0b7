"""Benchmark results, correctness checks and progress output."""

import sys
from dataclasses import dataclass


class WrongResultError(Exception):
    """Peakhold or its peer did not produce the expected output."""


@dataclass(frozen=True)
class BenchmarkResult:
    case: str
    unit: str
    value: float
    peer_value: float
    peer_name: str
    target: float | None = None
    less_is_better: bool = False

    @property
    def ratio(self) -> float:
        if not self.less_is_better:
            return self.value / self.peer_value
        return self.peer_value / self.value if self.value else 1  # avoid dividing by a perfect 0

    @property
    def misses_target(self) -> bool:
        return self.target is not None and self.ratio < self.target

    def to_dict(self) -> dict[str, object]:
        return {
            "case": self.case,
            "unit": self.unit,
            "ours": self.value,
            "peer": self.peer_value,
            "peer_name": self.peer_name,
            "target": self.target,
            "less_is_better": self.less_is_better,
            "ratio": self.ratio,
        }

    def format_line(self) -> str:
        target = f" (target {self.target:g})" if self.target else ""
        return (
            f"{self.case:<26} {self.value:>12,.2f} against {self.peer_value:>12,.2f} {self.unit}"
            f"  ratio {self.ratio:.2f}{target}  {self.peer_name}"
        )


def build_limit_result(case: str, unit: str, value: float, limit: float) -> BenchmarkResult:
    """Return a result that misses its target if `value` exceeds `limit`."""
    return BenchmarkResult(case, unit, float(value), limit, "the limit", 1, less_is_better=True)


def check_result(condition: object, message: str) -> None:
    if not condition:
        raise WrongResultError(message)


def print_progress(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
