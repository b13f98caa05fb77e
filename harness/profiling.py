"""`popkit profile`: the launches inside `custom_kernel`, or Nsight Compute on just that range."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from popkit.harness import evaluator
from popkit.harness.results import CaseResult, Launch, Run, span
from popkit.harness.runs import (
    Clock,
    Progress,
    attempt,
    blank_results,
    describe_case,
    fitting_cases,
    load_submission,
    new_run,
    quiet,
    require_gpu,
)
from popkit.harness.stage import STAGED_NAME, TRACES_NAME, Submission
from popkit.harness.worker import Worker
from popkit.kernels.common.builds import cuda_programs
from popkit.task.board import Board
from popkit.task.cases import Case
from popkit.task.errors import InputError
from popkit.task.spec import format_spec

_TRACING = "popkit.harness.tracing"
_INTERCEPT = "from popkit.harness.intercept import install\n\ninstall(__file__)\n"
# The profiler would log its own starts and stops among what the submission prints.
_QUIET = {"KINETO_LOG_LEVEL": "6"}
# The platform's filter. Most evaluators call the submission in a process that they spawn.
_NCU_RANGE = ("--nvtx", "--nvtx-include", "custom_kernel/", "--target-processes", "all")
# The exit status of the process under ncu is no error of ncu's.
_NCU_ERROR = re.compile(r"==ERROR== (?!The application returned)(.*)", re.DOTALL)


def ncu_command(report: Path, launches: int) -> list[str]:
    ncu = next(cuda_programs("ncu"), None)
    if ncu is None:
        raise InputError("--ncu needs Nsight Compute, and ncu is not on PATH or in $CUDA_HOME/bin")
    return [
        str(ncu),
        *("--set", "full", "--profile-from-start", "off", "--launch-count", str(launches)),
        # By default ncu would lock the card's clocks, for every process that shares it.
        *("--clock-control", "none"),
        *("--page", "details", "--export", str(report.absolute())),
    ]


def run_profile(
    board: Board,
    submission: Submission,
    cases: Sequence[Case],
    *,
    ncu: Sequence[str] = (),
    timeout: float | None = None,
    progress: Progress = quiet,
) -> Run:
    """Profile one call of each case; under the command `ncu`, if given. A wrong result passes."""
    runner = _run_ours if board.reference else _run_evaluator
    return runner(board, submission, blank_results(cases, "benchmark"), ncu, timeout, progress)


def _raise_ncu_error(output: str) -> None:
    if error := _NCU_ERROR.search(output):
        raise InputError(f"ncu failed: {error[1].strip()}")


def _run_ours(
    board: Board,
    submission: Submission,
    cases: list[CaseResult],
    ncu: Sequence[str],
    timeout: float | None,
    progress: Progress,
) -> Run:
    with Worker(board, submission, env=_QUIET, prefix=ncu) as worker:
        run = new_run("profile", board, submission, worker.machine(), cases)
        require_gpu(run.machine, "profiling")
        runnable = fitting_cases(worker, run.machine, run.cases)
        progress(f"importing {submission.path}")
        clock = Clock(board.timeouts.benchmark, timeout)
        for position, case in enumerate(runnable if load_submission(worker, run) else ()):
            progress(describe_case(case, position, len(runnable)))
            with attempt(worker, case):
                if ncu:
                    limit = clock.case_limit(board.timeouts.benchmark)
                    worker.call(f"{_TRACING}:call_in_range", limit, spec=case.spec)
                else:
                    found = worker.call(f"{_TRACING}:trace", clock.case_limit(), spec=case.spec)
                    case.launches = [Launch(**launch) for launch in found]
                case.status = "pass"
        if ncu:
            # ncu prints and exports when the process under it ends.
            worker.stop(grace=clock.case_limit())
            run.output += "".join(case.output for case in run.cases) + worker.output()
            for case in run.cases:
                case.output = ""
            _raise_ncu_error(run.output)
    return run.finish()


def _run_evaluator(
    board: Board,
    submission: Submission,
    cases: list[CaseResult],
    ncu: Sequence[str],
    timeout: float | None,
    progress: Progress,
) -> Run:
    """One stage for each case, as on the platform, with the submission's calls intercepted."""
    with evaluator.built(board, [submission], "profile", cases, progress) as runs:
        ((worker, run),) = runs.items()
        # An import finds a package before the module of the same name.
        package = worker.folder / Path(STAGED_NAME).stem
        package.mkdir()
        (package / "__init__.py").write_text(_INTERCEPT)
        stage, limit = "profile", timeout or board.timeouts.benchmark
        for position, case in enumerate(run.cases):
            progress(describe_case(case, position, len(cases)))
            outcome, traces = _intercept(worker, stage, case, limit, ncu)
            if stage == "profile" and _lacks_profile_mode(outcome):
                stage = "test"
                run.notes.append("This evaluator has no profile mode, so its test mode was used.")
                outcome, traces = _intercept(worker, stage, case, limit, ncu)
            logged = evaluator.logged_failure(outcome.log.cases.get(0, {}))
            if not traces:
                evaluator.blame(worker, run, case, logged or outcome.ending, first=not position)
                if run.failure:
                    break
                continue
            case.status, case.launches = "pass", _joined(traces)
            if ncu:
                run.output += outcome.output
            else:
                case.output = outcome.output
            if logged:
                spec = format_spec(case.spec)
                run.notes.append(f"The evaluator fails the result of '{spec}': {logged.message}")
    return run.finish()


def _intercept(
    worker: Worker, stage: str, case: CaseResult, limit: float, ncu: Sequence[str]
) -> tuple[evaluator.Outcome, list[list[Launch]]]:
    """Also gives the launches of each entry point, unless a call did not return."""
    file = worker.folder / TRACES_NAME
    file.write_text("{}")
    env, prefix = ({"POPCORN_NCU": "1"}, [*ncu, *_NCU_RANGE]) if ncu else (_QUIET, [])
    outcome = evaluator.evaluate(worker, stage, [case], limit, env, prefix=prefix)
    if ncu:
        _raise_ncu_error(outcome.output)
    traces = list(json.loads(file.read_text()).values())
    return outcome, [] if None in traces else [[Launch(**x) for x in trace] for trace in traces]


def _lacks_profile_mode(outcome: evaluator.Outcome) -> bool:
    """Such an evaluator exits with the status for a wrong use, before it starts on a case."""
    return not outcome.log.cases and outcome.status == evaluator.WRONG_USE


def _joined(traces: Sequence[Sequence[Launch]]) -> list[Launch]:
    """One call after the other, without the evaluator's own work between them."""
    launches: list[Launch] = []
    for trace in traces:
        offset = span(launches)
        launches += [replace(launch, start=launch.start + offset) for launch in trace]
    return launches
