"""`popkit test`: the official tests, then the checks that only a ranked run would make."""

from collections.abc import Sequence
from contextlib import suppress

from popkit.harness import evaluator
from popkit.harness.emulator import NotEmulableError, sanitizer_environment
from popkit.harness.results import CaseResult, Failure, Run, SubmissionError
from popkit.harness.runs import (
    Clock,
    Progress,
    attempt,
    blank_results,
    describe_case,
    fitting_cases,
    keeping_finished,
    load_submission,
    new_run,
    quiet,
)
from popkit.harness.stage import Submission
from popkit.harness.worker import START_SECONDS, Worker
from popkit.task.board import Board
from popkit.task.cases import Case
from popkit.task.errors import InputError
from popkit.task.spec import format_spec, shape_of

# Without a GPU, no official case starts later than this after the import.
CPU_SECONDS = 110
_REPEAT_FAULTS = ("output reused", "input overwritten")


def run_tests(
    board: Board,
    submission: Submission,
    tests: Sequence[Case],
    benchmarks: Sequence[Case] = (),
    *,
    sanitize: bool = False,
    timeout: float | None = None,
    progress: Progress = quiet,
) -> Run:
    """Check `tests` as the test stage does, and `benchmarks` as the ranked stage opens them."""
    if sanitize and not board.reference:
        raise InputError(f"--sanitize needs the emulator, which '{board.name}' cannot run under")
    cases = blank_results(tests, "test") + blank_results(benchmarks, "benchmark")
    if not board.reference:
        (run,) = evaluator.run_stage(board, [submission], "test", cases, None, timeout, progress)
        with keeping_finished(run):
            _check_repeats(board, submission, run, timeout, progress)
        return run.finish()
    with Worker(board, submission, env=_sanitizing() if sanitize else {}) as worker:
        run = new_run("test", board, submission, worker.machine(), cases)
        if not run.machine.gpu:
            _cut_down(run, board, sanitize)
        runnable = fitting_cases(worker, run.machine, [c for c in cases if not c.message])
        progress(f"importing {submission.path}")
        if load_submission(worker, run):
            with keeping_finished(run):
                _run_cases(worker, run, runnable, timeout, progress)
                _note_idle_kernels(worker, run)
    return run.finish()


def _check_repeats(
    board: Board, submission: Submission, run: Run, timeout: float | None, progress: Progress
) -> None:
    """Not every evaluator minds a reused output or a changed input: its ranked mode decides."""
    cases = [case for case in run.cases if case.group == "benchmark" and case.status == "pass"]
    if not cases:
        return
    suspects: list[tuple[CaseResult, Failure]] = []
    progress("looking for a reused output or an overwritten input")
    with Worker(board, submission) as worker:
        for case in cases:
            try:
                limit = timeout or board.timeouts.test
                worker.call("popkit.harness.calls:check_repeat", limit, spec=case.spec)
            except (InputError, SubmissionError) as error:
                if isinstance(error, InputError) or error.failure.cause not in _REPEAT_FAULTS:
                    run.notes.append(f"Repeated calls were not checked: {error}")
                    break
                suspects.append((case, error.failure))
    if suspects:
        trials = [CaseResult(case.spec, case.group, case.index) for case, _ in suspects]
        (ranked,) = evaluator.run_stage(
            board, [submission], "leaderboard", trials, None, timeout, progress
        )
        for (case, failure), trial in zip(suspects, ranked.cases, strict=True):
            if trial.failure:
                wrong = trial.failure.cause == "wrong result"
                case.status, case.failure = "fail", failure if wrong else trial.failure


def _note_idle_kernels(worker: Worker, run: Run) -> None:
    """A branch for CPU tensors passes the tests in place of the kernels that were to be tested."""
    emulating = not run.machine.gpu and b"__global__" in worker.submission.source
    if emulating and not any(case.failure for case in run.cases):
        with suppress(SubmissionError):
            if not worker.call("popkit.harness.session:emulated_steps", START_SECONDS):
                run.notes.append("No CUDA kernel ran in these cases, so none was tested.")


def _sanitizing() -> dict[str, str]:
    try:
        return {**sanitizer_environment(), "CUDA_VISIBLE_DEVICES": ""}
    except NotEmulableError as error:
        raise InputError(f"--sanitize: {error}") from None


def _cut_down(run: Run, board: Board, sanitize: bool) -> None:
    """Shrink the official cases to what a CPU can do, and say so."""
    reason = "Under ASan and UBSan, with shuffled warps" if sanitize else "No GPU"
    run.notes.append(f"{reason}: torch runs on the CPU, and CUDA source under the emulator.")
    for case in run.cases:
        if case.group == "benchmark":
            case.message = "a ranked shape needs a GPU"
        elif case.index is not None and (cut := board.cut_for_cpu(case.spec)) != case.spec:
            case.cut_from, case.spec = case.spec, cut
    if any(case.cut_from for case in run.cases):
        caps = board.describe_cpu_limits()
        run.notes.append(f"Cases marked (cut) were cut down to {caps}; --spec runs any size.")


def _run_cases(
    worker: Worker, run: Run, cases: Sequence[CaseResult], timeout: float | None, progress: Progress
) -> None:
    board, on_cpu = worker.board, run.machine.gpu is None
    clock = Clock(CPU_SECONDS if on_cpu else board.timeouts.test, timeout)
    shapes_seen = set()
    for position, case in enumerate(cases):
        if on_cpu and case.index is not None and clock.left() < 0:
            case.message = "out of time on the CPU; pick it with --case"
            continue
        progress(describe_case(case, position, len(cases)))
        limit = clock.case_limit()
        if on_cpu and case.index is None:  # not cut down, so it may well take minutes
            limit = timeout or board.timeouts.test
        shape = format_spec(shape_of(case.spec))
        with attempt(worker, case):
            if case.group == "test":
                calls = 1 if shape in shapes_seen else 2
                found = worker.call(
                    "popkit.harness.calls:test_case", limit, spec=case.spec, calls=calls
                )
                shapes_seen.add(shape)
            else:
                found = worker.call(
                    "popkit.harness.timing:check_benchmark",
                    limit,
                    spec=case.spec,
                    first_seed_offset=board.timing.first_seed_offset,
                )
            case.accept(found)
