"""A problem folder's own evaluator, run as the platform runs it, with its log read as it comes."""

import re
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from popkit.harness.causes import diagnose, diagnose_output
from popkit.harness.locks import separate_builds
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
    refuse_oversized,
    require_gpu,
)
from popkit.harness.stage import STAGED_NAME, Submission, unstage
from popkit.harness.worker import Worker
from popkit.task.board import Board, is_card
from popkit.task.errors import InputError
from popkit.task.spec import format_spec

_LOG_LINE = re.compile(r"(?:test|benchmark)\.(\d+)\.([\w-]+)|check|error|(?:test|benchmark)-count")
# Exit statuses.
WRONG_USE = 2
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


@dataclass(frozen=True)
class Outcome:
    """One start of the evaluator. `ending` says why it ended, for a case that it left undone."""

    log: Log
    output: str
    status: int | None
    ending: Failure


@contextmanager
def built(
    board: Board,
    submissions: Sequence[Submission],
    command: Literal["test", "bench", "profile"],
    cases: Sequence[CaseResult],
    progress: Progress,
) -> Iterator[dict[Worker, Run]]:
    """Stage each file and run it by itself, as the platform does. Each run copies `cases`."""
    runs: dict[Worker, Run] = {}
    with ExitStack() as stack:
        for position, submission in enumerate(submissions):
            worker = stack.enter_context(Worker(board, submission, env=separate_builds(position)))
            if not runs:
                refuse_oversized(worker, cases)
            progress(f"building {submission.path}")
            command_line, env = [sys.executable, STAGED_NAME], {**worker.env, "POPCORN_SEED": "1"}
            with closing(Child(command_line, worker.folder, env, "build.log")) as build:
                started = time.monotonic()
                run = new_run(command, board, submission, worker.machine(), deepcopy(list(cases)))
                require_gpu(run.machine, f"the evaluator of '{board.name}'")
                worker.stop()
                build.wait(BUILD_LIMIT)
                note_import_time(run, time.monotonic() - started)
            _note_card(run, board)
            runs[worker] = run
        yield runs


def run_stage(
    board: Board,
    submissions: Sequence[Submission],
    stage: str,
    cases: Sequence[CaseResult],
    secret: int | None,
    timeout: float | None,
    progress: Progress,
) -> list[Run]:
    """Gives a run for each file, without its verdict."""
    limits = board.timeouts
    seconds = {"test": limits.test, "benchmark": limits.benchmark}.get(stage, limits.ranked)
    command: Literal["test", "bench"] = "test" if stage == "test" else "bench"
    with (
        built(board, submissions, command, cases, progress) as runs,
        keeping_finished(*runs.values()),
    ):
        for run in runs.values():
            run.protocol, run.secret = _PROTOCOLS.get(stage), secret
        taking_turns = stage == "benchmark" and len(runs) > 1
        # A board that ranks by its last case is only ever given that one.
        alone = taking_turns or (stage == "leaderboard" and board.ranking_by == "last")
        everything = range(len(cases))
        batches = [range(i, i + 1) for i in everything] if alone else [everything]
        for group in [list(runs)] if taking_turns else [[worker] for worker in runs]:
            clock = Clock(seconds * len(group), timeout)
            for turn, batch in enumerate(batches):
                for worker in reversed(group) if turn % 2 else group:
                    # After a crash or a hang the evaluator starts again.
                    run, left = runs[worker], batch
                    while left and not run.failure:
                        limit = clock.case_limit(seconds)
                        left = left[_settle_some(worker, run, stage, left, limit, progress) :]
    return list(runs.values())


def _note_card(run: Run, board: Board) -> None:
    assert board.evaluator
    gpus, card = board.evaluator.gpus, run.machine.gpu
    if card and gpus and not any(is_card(gpu, card) for gpu in gpus):
        run.notes.append(f"The board runs on {', '.join(gpus)}; this card is an {card}.")


def _settle_some(
    worker: Worker, run: Run, stage: str, positions: range, limit: float, progress: Progress
) -> int:
    """Start the evaluator once. Returns how many of the cases that settled."""
    cases = [run.cases[i] for i in positions]

    def follow(log: Log) -> None:
        for i, case in enumerate(cases[: log.finished()]):
            _settle(case, log.cases[i])
        i = positions[min(log.finished(), len(cases) - 1)]
        progress(describe_case(run.cases[i], i, len(run.cases)))

    env = {} if run.secret is None else {"POPCORN_SEED": str(run.secret)}
    outcome = evaluate(worker, stage, cases, limit, env, follow)
    count = min(outcome.log.finished(), len(cases))
    stopped_at_failure = count and cases[count - 1].failure and "check" in outcome.log.top
    if count == len(cases) or stopped_at_failure:
        run.output += outcome.output
        return count
    blame(worker, run, cases[count], outcome.ending, first=not count)
    return count + 1


def evaluate(
    worker: Worker,
    stage: str,
    cases: Sequence[CaseResult],
    limit: float,
    env: Mapping[str, str],
    follow: Callable[[Log], None] = lambda log: None,
    prefix: Sequence[str] = (),
) -> Outcome:
    """Run the evaluator, under `prefix`, until it ends or is silent for `limit` seconds."""
    assert worker.board.evaluator
    lines = "".join(format_spec(case.spec) + "\n" for case in cases)
    (worker.folder / "specs.txt").write_text(lines)
    command = [*prefix, sys.executable, worker.board.evaluator.main, stage, "specs.txt"]
    with closing(Child(command, worker.folder, {**worker.env, **env}, "evaluator.log")) as child:
        log, watch = Log(), _PoolWatch(child)
        failure, heard = None, time.monotonic()
        follow(log)
        # After "check: fail" an evaluator may still log why.
        while failure is None and log.top.get("check") != "pass":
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
            follow(log)
            heard = time.monotonic()
        if prefix and not failure:
            child.wait(limit)  # ncu prints and exports when the process under it ends
        output = unstage(child.output(), worker.folder, worker.submission, worker.board)
        status, ending = child.status, child.ending()
    if failure:
        return Outcome(log, output, status, Failure(failure.cause, failure.message, output))
    logged = f"\nRuntimeError: {log.top['error']}" if "error" in log.top else ""
    return Outcome(log, output, status, diagnose_output(output + logged, ending))


def blame(worker: Worker, run: Run, case: CaseResult, failure: Failure, first: bool) -> None:
    """Charge an early end to the case or, if it came `first` and in an import, to the whole run."""
    _refuse_if_not_the_submission(worker, run, failure)
    if failure.cause in ("import error", "compile error") and first:
        run.failure = failure_to_load(worker.submission, failure)
    else:
        case.status, case.failure = "fail", failure


def logged_failure(fields: Mapping[str, str]) -> Failure | None:
    """Some evaluators catch an exception, and log it as they would a wrong result."""
    if fields.get("status") != "fail":
        return None
    message, _, rest = fields.get("error", "").partition("\n")
    cause = diagnose(message, rest, "wrong result").cause
    named = cause in ("out of memory", "CUDA fault")
    return Failure(cause if named else "wrong result", message, rest)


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
    if failure := logged_failure(fields):
        case.status, case.failure = "fail", failure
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
