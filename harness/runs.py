"""What testing, timing and profiling share: opening a run, and the time that a case may take."""

import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Literal, TypeAlias

from popkit.harness.results import CaseResult, Failure, Machine, Run, SubmissionError
from popkit.harness.stage import Submission
from popkit.harness.worker import Worker
from popkit.reference.cost import Cost
from popkit.task.board import Board
from popkit.task.cases import Case
from popkit.task.errors import InputError
from popkit.task.spec import format_spec

Progress: TypeAlias = Callable[[str], None]

# The platform's warm-up step, in which a submission builds its kernels.
BUILD_LIMIT = 120
_LONGEST_CASE = 180
_SHORTEST_CASE = 20


def quiet(message: str) -> None:
    """The progress function that shows nothing."""


class Clock:
    """A stage's time limit. Past it cases still run, but one that hangs no longer costs minutes."""

    def __init__(self, stage_seconds: float, case_seconds: float | None = None) -> None:
        self._end = time.monotonic() + stage_seconds
        self._case_seconds = case_seconds

    def left(self) -> float:
        return self._end - time.monotonic()

    def case_limit(self, longest: float = _LONGEST_CASE) -> float:
        return self._case_seconds or max(_SHORTEST_CASE, min(longest, self.left()))


class Interrupted(KeyboardInterrupt):
    """Ctrl-C, with the runs as far as they got. None of them has passed."""

    def __init__(self, runs: Sequence[Run]) -> None:
        super().__init__()
        self.runs = list(runs)


@contextmanager
def keeping_finished(*runs: Run) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        for run in runs:
            for case in run.cases:
                if run.command == "bench" and case.status == "pass" and not case.stats:
                    case.status = "skip"
                if case.status == "skip":
                    case.message = case.message or "interrupted"
        raise Interrupted(runs) from None


def blank_results(cases: Sequence[Case], group: Literal["test", "benchmark"]) -> list[CaseResult]:
    return [CaseResult(case.spec, group, case.index) for case in cases]


def new_run(
    command: Literal["test", "bench", "profile"],
    board: Board,
    submission: Submission,
    machine: Machine,
    cases: list[CaseResult],
) -> Run:
    file = str(submission.path)
    return Run(command, board.name, file, submission.sha256, submission.settings, machine, cases)


def require_gpu(machine: Machine, user: str) -> None:
    if machine.gpu is None:
        raise InputError(f"{user} needs an NVIDIA GPU, and torch {machine.torch} finds none")


def memory_needed(cost: Cost | None) -> float:
    return cost.input_bytes * cost.peak_factor if cost else 0


def _shortage(needed: float, machine: Machine) -> str:
    have = f"the {machine.gpu or 'host'} has {machine.memory / 2**30:,.0f} GiB"
    return f"{needed / 2**30:,.0f} GiB, and {have}"


def fits(case: CaseResult, cost: Cost | None, machine: Machine) -> bool:
    """An official case that is too large is skipped with the reason; the user's own is refused."""
    needed = memory_needed(cost)
    if needed > machine.memory:
        case.message = f"needs about {_shortage(needed, machine)}"
        if case.index is None:
            raise InputError(f"the case '{format_spec(case.spec)}' {case.message}")
    return needed <= machine.memory


def refuse_oversized(worker: Worker, cases: Sequence[CaseResult]) -> None:
    """A problem folder states no cost, so its generator is tried on the user's own cases."""
    for spec in (case.spec for case in cases if case.index is None):
        machine = worker.machine()
        if machine.gpu and (needed := worker.least_memory(spec, machine.memory)) > machine.memory:
            shortage = _shortage(needed, machine)
            raise InputError(f"the case '{format_spec(spec)}' needs at least {shortage}")


def fitting_cases(
    worker: Worker, machine: Machine, cases: Sequence[CaseResult]
) -> list[CaseResult]:
    costs = worker.survey([case.spec for case in cases])
    return [case for case, cost in zip(cases, costs, strict=True) if fits(case, cost, machine)]


def note_import_time(run: Run, seconds: float) -> None:
    run.import_seconds = seconds
    if seconds > BUILD_LIMIT and run.machine.gpu:
        run.notes.append(
            f"The import took {seconds:.0f} s. The platform kills a build after {BUILD_LIMIT} s, "
            "and a killed load_inline build hangs the rest of the stage."
        )


def failure_to_load(submission: Submission, failure: Failure) -> Failure:
    """The want of a GPU is no failure of the submission's, and is raised as InputError."""
    if failure.cause == "needs a GPU":
        raise InputError(f"{submission.path} needs a GPU to load: {failure.message}") from None
    if missing := re.search(r"No module named '(\w+)'", failure.message):
        beside = submission.path.parent / missing[1]
        if beside.is_dir() or beside.with_suffix(".py").is_file():
            advice = "an upload is one file, which `popkit bundle` makes from several"
            return replace(failure, message=f"{failure.message}; {advice}")
    return failure


def load_submission(worker: Worker, run: Run) -> bool:
    """Import the submission. If that fails, the run says why and no case runs."""
    try:
        note_import_time(run, worker.load())
    except SubmissionError as error:
        run.failure = failure_to_load(worker.submission, error.failure)
        for case in run.cases:
            case.message = "the submission did not load"
    run.output = worker.output()
    return run.failure is None


@contextmanager
def attempt(worker: Worker, case: CaseResult) -> Iterator[None]:
    """A failure inside ends this case alone."""
    try:
        yield
    except SubmissionError as error:
        case.fail(error)
    case.output = case.output or worker.output()
    worker.output()


def describe_case(case: CaseResult, position: int, count: int) -> str:
    return f"[{position + 1}/{count}] {format_spec(case.spec)}"
