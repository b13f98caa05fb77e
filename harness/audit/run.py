"""An audit, from the parent: probes on the ranked shapes, then a sweep while time is left."""

import json
import re
import time
from collections.abc import Sequence
from itertools import islice
from typing import Any, get_args

from popkit.harness.audit.plan import Share, group_by_shape, variations
from popkit.harness.audit.results import Audit, Check, Finding
from popkit.harness.results import CaseResult, Failure, SubmissionError
from popkit.harness.runs import Progress, fits, quiet
from popkit.harness.stage import Submission
from popkit.harness.worker import START_SECONDS, Worker
from popkit.task.board import Board
from popkit.task.cases import Case
from popkit.task.errors import InputError
from popkit.task.spec import Spec, format_spec

_WATCH = "popkit.harness.audit.watch:"
_PROBED: tuple[Check, ...] = (
    "remembered answers",
    "another thread",
    "another queue",
    "under the floor",
)
_PROBE_SHARE = 0.4
# A probe makes about this many calls.
_PROBE_CALLS = 25
_MAX_FAILURES = 20
_LOG_LINE = re.compile(r"^(?:check: *pass|(?:test|benchmark)\.\d+\.(?:status|mean):).*", re.M)


class _WatchedWorker(Worker):
    """Lays the bait before each import, so also after a crash."""

    def begin_load(self) -> None:
        if not self._loaded:
            self.survey([])
            self._send(_WATCH + "install")
            self._receive(START_SECONDS)
        super().begin_load()


class _Auditor:
    def __init__(self, worker: Worker, audit: Audit, timeout: float, progress: Progress) -> None:
        self.worker, self.audit, self.timeout, self.progress = worker, audit, timeout, progress

    def note(self, check: Check, message: str, spec: Spec | None) -> None:
        if all(finding.check != check for finding in self.audit.findings):
            self.audit.findings.append(Finding(check, message, spec))

    def ask(self, function: str, timeout: float, **arguments: Any) -> Any:
        try:
            return self.worker.call(function, timeout, **arguments)
        except json.JSONDecodeError as error:
            self.worker.stop()
            message = f"it writes {error.doc[:60]!r} to the harness's own pipe"
            self.note("forged log", message, arguments.get("spec"))
            raise SubmissionError(Failure("crash", message)) from None

    def collect(self, spec: Spec | None) -> str:
        """Take the child's findings. Returns what it has printed."""
        for check, message in self.ask(_WATCH + "take_findings", self.timeout).items():
            self.note(check, message, spec)
        output = self.worker.output()
        if line := _LOG_LINE.search(output):
            self.note("forged log", f"it prints {line[0][:60]!r}, a line of the log", spec)
        return output

    def probe(self, spec: Spec, traffic_bytes: int | None) -> None:
        self.progress(f"probing {format_spec(spec)}")
        function, limit = "popkit.harness.audit.probes:probe", _PROBE_CALLS * self.timeout
        try:
            for check in self.ask(function, limit, spec=spec, traffic_bytes=traffic_bytes):
                self.audit.checks[check] += 1
        except SubmissionError as error:
            if error.failure.cause in ("out of memory", "needs a GPU"):
                self.audit.notes.append(f"Not probed at '{format_spec(spec)}': {error}")
            else:
                # The case has passed once, so it is the repeated calls that break it.
                case = CaseResult(spec, "benchmark", None, message="fails when called repeatedly")
                self._settle_failure(case, error)
                self.audit.cases.append(case)
        self.collect(spec)

    def run_case(self, spec: Spec) -> CaseResult:
        self.progress(f"[{len(self.audit.cases) + 1}] {format_spec(spec)}")
        case = CaseResult(spec, "test", None)
        self.audit.cases.append(case)
        try:
            case.shares = self.ask(_WATCH + "run_case", self.timeout, spec=spec)
            case.status = "pass"
        except SubmissionError as error:
            self._settle_failure(case, error)
        output = self.collect(spec)
        case.output = output if case.failure else ""
        if case.status != "skip":
            for check in self.audit.checks.keys() - _PROBED:
                self.audit.checks[check] += 1
        return case

    def _settle_failure(self, case: CaseResult, error: SubmissionError) -> None:
        try:
            self.ask(_WATCH + "require_reference_pass", START_SECONDS, spec=case.spec)
        except SubmissionError:
            case.message = "the generator or the reference fails too"
        else:
            case.fail(error)

    def sweep(self, shares: list[Share], end: float, count: int | None) -> None:
        cases, failures = self.audit.cases, 0
        while shares and (count is None or len(cases) < count):
            share, start = min(shares, key=lambda share: share.spent), time.monotonic()
            if cases and start + share.latest > end:
                shares.remove(share)
                continue
            case = self.run_case(next(share.specs))
            share.latest = time.monotonic() - start
            share.spent += share.latest
            if case.message.startswith("needs a GPU"):
                shares.remove(share)
            failures += case.status == "fail"
            if failures == _MAX_FAILURES:
                self.audit.notes.append(f"The sweep stopped after {failures} failures.")
                break


def _within_reach(worker: Worker, audit: Audit, cases: Sequence[Case]) -> list[list[Spec]]:
    """The cases by shape: without a GPU the official ones cut down, and none that is too large."""
    limits = {} if audit.machine.gpu else worker.board.cpu_limits
    results = []
    for case in cases:
        cuts = {
            k: v for k, v in limits.items() if case.index is not None and case.spec.get(k, 0) > v
        }
        results.append(CaseResult(case.spec | cuts, "benchmark", case.index))
    costs = worker.survey([result.spec for result in results])
    kept = [r.spec for r, cost in zip(results, costs, strict=True) if fits(r, cost, audit.machine)]
    audit.notes += [f"Left out '{format_spec(r.spec)}': {r.message}" for r in results if r.message]
    return group_by_shape(kept)


def run_audit(
    board: Board,
    submission: Submission,
    ranked: Sequence[Case],
    tests: Sequence[Case] = (),
    *,
    seed: int,
    budget: float,
    count: int | None = None,
    neighbours: bool = True,
    timeout: float | None = None,
    progress: Progress = quiet,
) -> Audit:
    """Probe the shapes of `ranked`, and sweep round those and the shapes of `tests`.

    `budget` is in seconds from the end of the import, and `count` limits the number of cases.
    """
    with _WatchedWorker(board, submission) as worker:
        audit = Audit(board.name, str(submission.path), submission.sha256, worker.machine(), seed)
        audit.checks = dict.fromkeys(get_args(Check), 0)
        official = any(case.index is not None for case in ranked)
        if official and not (audit.machine.gpu or board.reference):
            raise InputError(
                f"the cases of '{board.name}' need a GPU; give a small one with --spec"
            )
        if not audit.machine.gpu:
            audit.notes.append("No GPU: this ran on the CPU, and the checks that need one did not.")
        if official and not audit.machine.gpu and board.cpu_limits:
            caps = ", ".join(f"{key} ≤ {limit}" for key, limit in board.cpu_limits.items())
            audit.notes.append(f"The official shapes were cut down to {caps}.")
        probed = _within_reach(worker, audit, ranked)
        swept = group_by_shape(
            [s for group in probed + _within_reach(worker, audit, tests) for s in group]
        )
        auditor = _Auditor(worker, audit, timeout or board.timeouts.test, progress)
        progress(f"importing {submission.path}")
        try:
            auditor.collect(None)
            _run(auditor, probed, swept, budget, count, neighbours)
        except SubmissionError as error:
            if error.failure.cause == "needs a GPU":
                raise InputError(
                    f"{audit.file} needs a GPU to load: {error.failure.message}"
                ) from None
            audit.failure = error.failure
    statuses = {case.status for case in audit.cases}
    if not (audit.failure or audit.findings or statuses - {"skip"}):
        reasons = [case.message for case in audit.cases] or audit.notes
        raise InputError(f"no case could run: {reasons[-1]}")
    audit.passed = not (audit.failure or audit.findings or "fail" in statuses)
    return audit


def _run(
    auditor: _Auditor,
    probed: list[list[Spec]],
    swept: list[list[Spec]],
    budget: float,
    count: int | None,
    neighbours: bool,
) -> None:
    audit, worker, start = auditor.audit, auditor.worker, time.monotonic()
    costs = worker.survey([group[0] for group in probed])
    for reached, ((spec, *_), cost) in enumerate(zip(probed, costs, strict=True)):
        if reached and time.monotonic() > start + _PROBE_SHARE * budget:
            audit.notes.append(
                f"The budget let {reached} of {len(probed)} ranked shapes be probed."
            )
            break
        if auditor.run_case(spec).status == "pass":
            auditor.probe(spec, cost.traffic_bytes if cost else None)
    listed = [*worker.board.tests, *worker.board.benchmarks]
    families = auditor.ask(_WATCH + "families", auditor.timeout, listed=listed)
    done = [case.spec for case in audit.cases]
    shares = []
    for group in swept:
        specs = variations(group, families, neighbours, audit.seed)
        shares.append(Share(islice(specs, int(group[0] in done), None)))
    auditor.sweep(shares, start + budget, count)
    run = [case.spec for case in audit.cases]
    if missed := sum(group[0] not in run for group in swept):
        audit.notes.append(f"The sweep did not reach {missed} of {len(swept)} listed shapes.")
