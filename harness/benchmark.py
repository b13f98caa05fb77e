"""`popkit bench`: each submission in a process of its own, taking turns on the card."""

import secrets
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from itertools import chain
from statistics import fmean
from typing import Any

from popkit.harness import evaluator
from popkit.harness.locks import separate_builds
from popkit.harness.results import CaseResult, Run, Stats, SubmissionError
from popkit.harness.runs import (
    Clock,
    Progress,
    attempt,
    blank_results,
    describe_case,
    fits,
    keeping_finished,
    load_submission,
    memory_needed,
    new_run,
    quiet,
    require_gpu,
)
from popkit.harness.scoring import floor, score
from popkit.harness.stage import Submission
from popkit.harness.worker import Worker
from popkit.task.board import Board
from popkit.task.cases import Case
from popkit.task.spec import with_secret

_TIMING = "popkit.harness.timing"
# The quick protocol: this many turns for each submission and case, each about this long.
_TURNS = 3
_TURN_SECONDS = 0.1
# A stall of the host can spoil a turn. One that is this much slower than the best is taken again.
_SPOILED = 1.03
_SPARE_TURNS = 3
# What an idle process holds of the card: its context, and the libraries' code.
_CONTEXT_BYTES = 2**30
# A standard error above this share of the mean is remarked on.
_UNSTEADY = 0.03
# The ranked protocol: the most repeats, and the sum of samples at which they stop.
_RANKED = {"repeats": 1000, "limit": 30.0}
_WARM_UP = {"first": {"repeats": 20, "limit": 0.1}, "every": {"repeats": 1000, "limit": 0.5}}


def run_benchmarks(
    board: Board,
    submissions: Sequence[Submission],
    cases: Sequence[Case],
    *,
    ranked: bool = False,
    secret: int | None = None,
    timeout: float | None = None,
    progress: Progress = quiet,
) -> list[Run]:
    """A ranked run draws its secret seed unless it is given one."""
    if ranked and secret is None:
        secret = secrets.randbelow(2**31)
    if board.reference:
        runs = _run_ours(board, submissions, cases, ranked, secret, timeout, progress)
    else:
        stage = "leaderboard" if ranked else "benchmark"
        results = blank_results(cases, "benchmark")
        runs = evaluator.run_stage(board, submissions, stage, results, secret, timeout, progress)
    for run in runs:
        run.score = score(board, run.cases)
        if any(case.stats and case.stats.err > _UNSTEADY * case.stats.mean for case in run.cases):
            run.notes.append("Some samples vary widely; is another process using the card?")
        if any(case.stats and max(case.shares.values(), default=0) > 1 for case in run.cases):
            run.notes.append(
                "This baseline exceeds a gate in some cases. It is timed all the same."
            )
        run.finish()
    return runs


def _run_ours(
    board: Board,
    submissions: Sequence[Submission],
    cases: Sequence[Case],
    ranked: bool,
    secret: int | None,
    timeout: float | None,
    progress: Progress,
) -> list[Run]:
    with ExitStack() as stack:
        workers = [
            stack.enter_context(Worker(board, each, env=separate_builds(position), seed=secret))
            for position, each in enumerate(submissions)
        ]
        machine = workers[0].machine()
        require_gpu(machine, "timing")
        costs = workers[0].survey([with_secret(case.spec, secret) for case in cases])
        runs = [
            new_run("bench", board, each, machine, blank_results(cases, "benchmark"))
            for each in submissions
        ]
        stack.enter_context(keeping_finished(*runs))
        for run in runs:
            run.protocol, run.secret = "ranked" if ranked else "quick", secret
            positions = [i for i, case in enumerate(run.cases) if fits(case, costs[i], machine)]
            for case, cost in zip(run.cases, costs, strict=True):
                case.floor = floor(cost, machine)
        progress("importing " + ", ".join(dict.fromkeys(run.file for run in runs)))
        for worker in workers:
            worker.begin_load()
        live = [(w, run) for w, run in zip(workers, runs, strict=True) if load_submission(w, run)]
        if ranked:
            for worker, run in live:
                _time_ranked(worker, run, positions, timeout, progress)
                worker.stop()
            return runs
        clock = Clock(board.timeouts.benchmark * len(live), timeout)
        for i in positions:
            progress(describe_case(runs[0].cases[i], i, len(cases)))
            entrants = [(worker, run.cases[i]) for worker, run in live]
            # As many take turns as the card can hold inputs for.
            room = machine.memory - len(workers) * _CONTEXT_BYTES
            size = max(1, int(room // max(memory_needed(costs[i]), 1)))
            for start in range(0, len(entrants), size):
                group = entrants[start : start + size]
                _time_in_turns(group, secret, clock)
                for worker, case in group if len(live) > 1 else ():
                    with attempt(worker, case):
                        worker.call(f"{_TIMING}:release", clock.case_limit())
    return runs


def _time_ranked(
    worker: Worker, run: Run, positions: Sequence[int], timeout: float | None, progress: Progress
) -> None:
    """The whole leaderboard stage in one go, so that each case finds the allocator as it would."""
    board = worker.board
    clock = Clock(board.timeouts.ranked, timeout)

    def measure(case: CaseResult, **plan: Any) -> Any:
        return worker.call(
            f"{_TIMING}:measure",
            clock.case_limit(board.timeouts.ranked),
            spec=with_secret(case.spec, run.secret),
            first_seed_offset=board.timing.first_seed_offset,
            gated=not worker.submission.is_baseline,
            **plan,
        )

    progress(f"warming up {run.file}")
    for i in positions if board.timing.warm_up == "every" else positions[:1]:
        # As on the board, the warm-up's result is dropped even if it is a failure.
        with suppress(SubmissionError):
            measure(run.cases[i], recheck=False, **_WARM_UP[board.timing.warm_up])
    for i in positions:
        case = run.cases[i]
        progress(describe_case(case, i, len(run.cases)))
        with attempt(worker, case):
            found = measure(case, recheck=True, **_RANKED)
            case.accept(found)
            case.stats = Stats.of(found["samples"])
    if clock.left() < 0:
        run.notes.append(f"This took over the {board.timeouts.ranked} s that the board allows.")


def _wants_turn(turns: Sequence[Sequence[float]]) -> bool:
    """`turns` has the fastest first. Lone samples are long enough not to mind a stall."""
    if len(turns) < _TURNS:
        return True
    return any(len(turn) > 1 for turn in turns) and fmean(turns[-1]) > _SPOILED * fmean(turns[0])


def _time_in_turns(
    group: Sequence[tuple[Worker, CaseResult]], secret: int | None, clock: Clock
) -> None:
    """Drift of the card's clock or temperature then falls on every submission alike."""
    for worker, case in group:
        with attempt(worker, case):
            found = worker.call(
                f"{_TIMING}:prepare",
                clock.case_limit(),
                spec=with_secret(case.spec, secret),
                first_seed_offset=worker.board.timing.first_seed_offset,
                gated=not worker.submission.is_baseline,
            )
            case.accept(found)
    kept: dict[Worker, list[list[float]]] = {worker: [] for worker, _ in group}
    for turn in range(_TURNS + _SPARE_TURNS):
        for worker, case in reversed(group) if turn % 2 else group:
            if case.status == "pass" and _wants_turn(kept[worker]):
                with attempt(worker, case):
                    samples = worker.call(
                        f"{_TIMING}:take_samples", clock.case_limit(), seconds=_TURN_SECONDS
                    )
                    kept[worker] = sorted([*kept[worker], samples], key=fmean)[:_TURNS]
    for worker, case in group:
        if case.status == "pass":
            with attempt(worker, case):
                worker.call(f"{_TIMING}:conclude", clock.case_limit())
                case.stats = Stats.of(list(chain(*kept[worker])))
