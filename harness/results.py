"""What a run finds out. Plain data; times are seconds."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Self

from popkit.task.errors import InputError
from popkit.task.spec import Spec

Cause = Literal[
    "wrong result",
    "input overwritten",
    "output reused",
    "exception",
    "import error",
    "compile error",
    "CUDA fault",
    "out of memory",
    "sanitizer report",
    "crash",
    "timeout",
    "needs a GPU",
]


@dataclass(frozen=True)
class Failure:
    cause: Cause
    message: str
    # A traceback, or the compiler's words.
    detail: str = ""
    # The checker's gate, for a wrong result.
    gate: str | None = None


class SubmissionError(Exception):
    """The submission failed. `shares` holds the margins of the gates that were reached."""

    def __init__(self, failure: Failure, shares: dict[str, float] | None = None) -> None:
        super().__init__(f"{failure.cause}: {failure.message}")
        self.failure = failure
        self.shares = shares or {}


@dataclass(frozen=True)
class Machine:
    python: str
    torch: str
    # Bytes on the card, or on the host where there is none.
    memory: int
    gpu: str | None = None
    cuda: str | None = None
    capability: str | None = None
    # The card's peaks: bytes and dense fp16 operations a second.
    bandwidth: float | None = None
    flops: float | None = None


@dataclass(frozen=True)
class Stats:
    """The time of one call. `err` is the standard error of `mean`."""

    runs: int
    mean: float
    std: float
    err: float
    best: float
    worst: float

    @classmethod
    def of(cls, samples: Sequence[float]) -> Self:
        runs = len(samples)
        mean = statistics.fmean(samples)
        std = math.sqrt(sum((x - mean) ** 2 for x in samples) / max(runs - 1, 1))
        return cls(runs, mean, std, std / math.sqrt(runs), min(samples), max(samples))


@dataclass(frozen=True)
class Launch:
    """A kernel or copy on the card. `gap` is the idle time before it."""

    name: str
    start: float
    duration: float
    gap: float


def span(launches: Sequence[Launch]) -> float:
    """From the first start to the last end."""
    return max((launch.start + launch.duration for launch in launches), default=0.0)


@dataclass
class CaseResult:
    spec: Spec
    # The board's list that the case is from, and its place there; None for the user's own.
    group: Literal["test", "benchmark"]
    index: int | None
    status: Literal["pass", "fail", "skip"] = "skip"
    # Why the case was skipped, or what the problem's own evaluator said of it.
    message: str = ""
    # The official spec, if `spec` is a smaller one run in its place.
    cut_from: Spec | None = None
    shares: dict[str, float] = field(default_factory=dict)
    failure: Failure | None = None
    stats: Stats | None = None
    floor: float | None = None
    # Peak memory of a call, beyond its input and output.
    extra_bytes: int | None = None
    launches: list[Launch] = field(default_factory=list)
    # What the submission printed.
    output: str = ""

    def accept(self, found: dict[str, Any]) -> None:
        """Take the child's report of calls that passed."""
        self.status, self.shares, self.extra_bytes = "pass", found["shares"], found["extra_bytes"]

    def fail(self, error: SubmissionError) -> None:
        if error.failure.cause == "needs a GPU":
            self.message = f"needs a GPU: {error.failure.message}"
        else:
            self.status, self.failure = "fail", error.failure
            self.shares = error.shares


@dataclass
class Run:
    """One submission under one command."""

    command: Literal["test", "bench", "profile"]
    board: str
    file: str
    sha256: str
    # The constants that `--set` changed.
    settings: dict[str, str]
    machine: Machine
    cases: list[CaseResult]
    # Nothing failed, and at least one case ran.
    passed: bool = False
    # A failure that kept every case from running.
    failure: Failure | None = None
    import_seconds: float | None = None
    output: str = ""
    # How it was timed: "quick" or "ranked", with "evaluator " in front for a problem's own.
    protocol: str | None = None
    secret: int | None = None
    # Only where every case that the board ranks was timed.
    score: float | None = None
    notes: list[str] = field(default_factory=list)

    def finish(self) -> Self:
        """Give the verdict. A run in which nothing could be tried has none, and is refused."""
        statuses = {case.status for case in self.cases}
        if self.failure is None and statuses == {"skip"}:
            raise InputError(f"no case could run: {self.cases[0].message}")
        self.passed = self.failure is None and "fail" not in statuses
        return self
