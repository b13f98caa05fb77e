"""A problem folder's own evaluator, run as the platform runs it, with its log read as it comes."""

import re
import sys
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path

from popkit.harness.causes import diagnose_output
from popkit.harness.process import Child
from popkit.harness.results import CaseResult, Failure, Run, Stats
from popkit.harness.runs import (
    BUILD_LIMIT,
    Clock,
    Progress,
    describe_case,
    failure_to_load,
    keeping_finished,
    new_run,
    note_import_time,
    require_gpu,
)
from popkit.harness.stage import STAGED_NAME, Submission, unstage
from popkit.harness.worker import Worker
from popkit.task.board import Board, is_card
from popkit.task.errors import InputError
from popkit.task.spec import format_spec

_LOG_LINE = re.compile(r"(?:test|benchmark)\.(\d+)\.([\w-]+)|check|error|(?:test|benchmark)-count")
_BAD_SPEC = 113
_PROTOCOLS = {"benchmark": "evaluator quick", "leaderboard": "evaluator ranked"}


class Log:
    """An evaluator's log. A line without a known key continues the value before it."""

    def __init__(self) -> None:
        self.top: dict[str, str] = {}
        self.cases: dict[int, dict[str, str]] = {}
        self._last: tuple[dict[str, str], str] = ({"": ""}, "")

    def add(self, line: str) -> None:
        key, _, value = line.partition(":")
        if match := _LOG_LINE.fullmatch(key.strip()):
            fields = self.cases.setdefault(int(match[1]), {}) if match[1] else self.top
            self._last = fields, match[2] or match[0]
            fields[self._last[1]] = value.strip()
        else:
            self._last[0][self._last[1]] += "\n" + line

    def finished(self) -> int:
        """How many cases, from the first on, have a result."""
        count = 0
        while self.cases.get(count, {}).keys() & {"status", "mean"}:
            count += 1
        return count


def run_stage(
    board: Board,
    submission: Submission,
    stage: str,
    cases: list[CaseResult],
    secret: int | None,
    timeout: float | None,
    progress: Progress,
) -> Run:
    """Gives the run without its verdict. After a crash or a hang the evaluator starts again."""
    with Worker(board, submission) as worker:
        progress(f"building {submission.path}")
        with closing(_start(worker, [STAGED_NAME], secret=1, log="build.log")) as build:
            started = time.monotonic()
            run = new_run(
                "test" if stage == "test" else "bench", board, submission, worker.machine(), cases
            )
            require_gpu(run.machine, f"the evaluator of '{board.name}'")
            worker.stop()
            build.wait(BUILD_LIMIT)
            note_import_time(run, time.monotonic() - started)
        _note_card(run, board)
        run.protocol, run.secret = _PROTOCOLS.get(stage), secret
        limits = board.timeouts
        seconds = {"test": limits.test, "benchmark": limits.benchmark}.get(stage, limits.ranked)
        clock = Clock(seconds, timeout)
        # A board that ranks by its last case is only ever given that one.
        alone = stage == "leaderboard" and board.ranking_by == "last"
        done = 0
        with keeping_finished(run):
            while done < len(cases) and not run.failure:
                batch = cases[done : done + 1] if alone else cases[done:]
                done += _evaluate(worker, run, stage, batch, secret, clock, progress)
    return run


def _start(worker: Worker, arguments: Sequence[str], secret: int | None, log: str) -> Child:
    env = {} if secret is None else {"POPCORN_SEED": str(secret)}
    return Child([sys.executable, *arguments], worker.folder, env, log)


def _note_card(run: Run, board: Board) -> None:
    assert board.evaluator
    gpus, card = board.evaluator.gpus, run.machine.gpu
    if card and gpus and not any(is_card(gpu, card) for gpu in gpus):
        run.notes.append(f"The board runs on {', '.join(gpus)}; this card is an {card}.")


def _evaluate(
    worker: Worker,
    run: Run,
    stage: str,
    cases: Sequence[CaseResult],
    secret: int | None,
    clock: Clock,
    progress: Progress,
) -> int:
    """Start the evaluator once. Returns how many of the cases that settled."""
    assert worker.board.evaluator
    lines = "".join(format_spec(case.spec) + "\n" for case in cases)
    (worker.folder / "specs.txt").write_text(lines)
    log, offset = Log(), run.cases.index(cases[0])
    arguments = [worker.board.evaluator.main, stage, "specs.txt"]
    with closing(_start(worker, arguments, secret, "evaluator.log")) as child:
        watch = _PoolWatch(child)
        failure, heard = None, time.monotonic()
        limit = clock.case_limit(clock.left())
        # After "check: fail" an evaluator may still log why.
        while failure is None and log.top.get("check") != "pass":
            position = min(log.finished(), len(cases) - 1)
            progress(describe_case(cases[position], offset + position, len(run.cases)))
            try:
                line = child.read(0.25)
            except TimeoutError:
                if watch.worker_replaced():
                    failure = Failure("crash", "the evaluator's worker process died")
                elif time.monotonic() - heard > limit:
                    failure = Failure("timeout", f"no answer within {limit:.3g} s")
                continue
            if line is None:
                break
            watch.start()
            log.add(line)
            for position, case in enumerate(cases[: log.finished()]):
                _settle(case, log.cases[position])
            heard = time.monotonic()
        output = unstage(child.output(), worker.folder, worker.submission, worker.board)
        ending = child.ending()
    count = min(log.finished(), len(cases))
    stopped_at_failure = count and cases[count - 1].failure and "check" in log.top
    if count == len(cases) or stopped_at_failure:
        run.output += output
        return count
    if failure:
        failure = Failure(failure.cause, failure.message, output)
    elif "error" in log.top:
        failure = diagnose_output(f"{output}\nRuntimeError: {log.top['error']}", ending)
    else:
        failure = diagnose_output(output, ending)
    _refuse_if_not_the_submission(worker, run, failure)
    if failure.cause in ("import error", "compile error") and not count:
        run.failure = failure_to_load(worker.submission, failure)
    else:
        cases[count].status, cases[count].failure = "fail", failure
    return count + 1


class _PoolWatch:
    """An evaluator whose pool worker dies starts another and waits forever for the lost answer."""

    def __init__(self, child: Child) -> None:
        self._child = child
        self._first: int | None = None

    def start(self) -> None:
        """Note the first worker, without waiting for a silence in which it may be gone."""
        self._first = self._first or min(self._workers(), default=None)

    def worker_replaced(self) -> bool:
        self.start()
        workers = self._workers()
        return bool(self._first and workers) and self._first not in workers

    def _workers(self) -> list[int]:
        workers = []
        for pid in self._child.members():
            with suppress(OSError):
                if b"spawn_main" in Path(f"/proc/{pid}/cmdline").read_bytes():
                    workers.append(pid)
        return workers


def _settle(case: CaseResult, fields: dict[str, str]) -> None:
    if fields.get("status") == "fail":
        message, _, rest = fields.get("error", "").partition("\n")
        case.status, case.failure = "fail", Failure("wrong result", message, rest)
        return
    case.status, case.message = "pass", fields.get("message", "")
    if "mean" in fields:
        mean = fields["mean"]
        spread = (fields.get("std", 0), fields.get("err", 0))
        times = (mean, *spread, fields.get("best", mean), fields.get("worst", mean))
        case.stats = Stats(int(fields.get("runs", 1)), *(float(time) * 1e-9 for time in times))


def _refuse_if_not_the_submission(worker: Worker, run: Run, failure: Failure) -> None:
    """A missing package or a refused spec is no fault of the submission's."""
    name = worker.board.name
    in_submission = f'File "{run.file}"' in failure.detail
    if failure.message.startswith("ModuleNotFoundError") and not in_submission:
        raise InputError(f"the evaluator of '{name}' needs a package: {failure.message}")
    if failure.message.endswith(f"status {_BAD_SPEC}"):
        raise InputError(f"the evaluator of '{name}' refuses a spec: {failure.detail.strip()}")
    if failure.message.startswith("TypeError: generate_input()"):
        raise InputError(f"the generator of '{name}' refuses a spec: {failure.message}")
