"""`popkit profile`: the launches inside `custom_kernel`, or Nsight Compute on just that range."""

from collections.abc import Sequence
from pathlib import Path

from popkit.harness.results import Launch, Run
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
from popkit.harness.stage import Submission
from popkit.harness.worker import Worker
from popkit.kernels.common.builds import cuda_programs
from popkit.task.board import Board
from popkit.task.cases import Case
from popkit.task.errors import InputError

_TRACING = "popkit.harness.tracing"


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
    """Profile one call of each case; under the command `ncu`, if given. Nothing is checked."""
    # The profiler would log its own starts and stops among what the submission prints.
    with Worker(board, submission, env={"KINETO_LOG_LEVEL": "6"}, prefix=ncu) as worker:
        run = new_run(
            "profile", board, submission, worker.machine(), blank_results(cases, "benchmark")
        )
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
            if "==ERROR==" in run.output:
                raise InputError("ncu failed: " + run.output.partition("==ERROR==")[2].strip())
    return run.finish()
