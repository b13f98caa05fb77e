"""An audit, from the parent: probes on the ranked shapes, then a sweep while time is left."""

import json
import math
import re
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, get_args

from popkit.harness.audit.plan import Share, group_by_shape, variations
from popkit.harness.audit.results import Audit, Check, Finding
from popkit.harness.results import CaseResult, Failure, SubmissionError
from popkit.harness.runs import Progress, blank_results, failure_to_load, fitting_cases, quiet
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
DEFAULT_BUDGET = 60
_PROBE_SHARE = 0.4
# A probe makes about this many calls.
_PROBE_CALLS = 25
_EXIT_SECONDS = 20
_MAX_FAILURES = 20
# A shape leaves the sweep after so many skipped ones in a row.
_MAX_SKIPS = 20
_LOG_LINE = re.compile(r"^(?:check: *pass|(?:test|benchmark)\.\d+\.(?:status|mean):).*", re.M)


class AuditInterrupted(KeyboardInterrupt):
    """Ctrl-C, with the audit as far as it got. It has not passed."""

    def __init__(self, audit: Audit) -> None:
        super().__init__()
        self.audit = audit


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
        # What each case took, by its spec line.
        self.seconds: dict[str, float] = {}
        self.latest_excuse = ""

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
        case, start = CaseResult(spec, "test", None), time.monotonic()
        try:
            case.shares = self.ask(_WATCH + "run_case", self.timeout, spec=spec)
            case.status = "pass"
        except SubmissionError as error:
            self._settle_failure(case, error)
        self.audit.cases.append(case)
        self.seconds[format_spec(spec)] = time.monotonic() - start
        output = self.collect(spec)
        case.output = output if case.failure else ""
        if case.status != "skip":
            for check in self.audit.checks.keys() - _PROBED:
                self.audit.checks[check] += 1
        return case

    def _settle_failure(self, case: CaseResult, error: SubmissionError) -> None:
        try:
            self.ask(_WATCH + "require_reference_pass", START_SECONDS, spec=case.spec)
        except SubmissionError as theirs:
            case.message = "the generator or the reference fails too"
            self.latest_excuse = f" ({theirs.failure.message})"
        else:
            case.fail(error)

    def probe_all(self, specs: Sequence[Spec], end: float) -> None:
        for reached, (spec, cost) in enumerate(zip(specs, self.worker.survey(specs), strict=True)):
            if reached and time.monotonic() > end:
                note = f"The budget let {reached} of {len(specs)} ranked shapes be probed."
                self.audit.notes.append(note)
                break
            if self.run_case(spec).status == "pass":
                self.probe(spec, cost.traffic_bytes if cost else None)

    def share_out(self, groups: Sequence[list[Spec]], neighbours: bool) -> list[Share]:
        """A shape that was probed has had its first case, and is charged that case's time."""
        board, shares = self.worker.board, []
        listed = [*board.tests, *board.benchmarks]
        families = self.ask(_WATCH + "families", self.timeout, listed=listed)
        for group in groups:
            share = Share(variations(group, families, neighbours, self.audit.seed))
            if (line := format_spec(group[0])) in self.seconds:
                next(share.specs)
                share.charge(self.seconds[line])
            shares.append(share)
        return shares

    def sweep(self, shares: list[Share], end: float, count: float) -> None:
        statuses = Counter(case.status for case in self.audit.cases)
        while shares and statuses["pass"] + statuses["fail"] < count:
            share = min(shares, key=lambda share: share.spent)
            if self.audit.cases and time.monotonic() + share.latest > end:
                shares.remove(share)
                continue
            case = self.run_case(next(share.specs))
            statuses[case.status] += 1
            share.charge(self.seconds[format_spec(case.spec)])
            share.skips = share.skips + 1 if case.status == "skip" else 0
            if case.message.startswith("needs a GPU") or share.skips == _MAX_SKIPS:
                shares.remove(share)
            if statuses["fail"] >= _MAX_FAILURES:
                self.audit.notes.append(f"The sweep stopped after {statuses['fail']} failures.")
                break

    def conclude(self) -> None:
        with suppress(SubmissionError):
            self.ask(_WATCH + "run_exit_handlers", _EXIT_SECONDS)
            self.collect(None)


def _within_reach(worker: Worker, audit: Audit, cases: Sequence[Case]) -> list[Spec]:
    """Without a GPU the official cases are cut down. One that is too large is left out."""
    results = blank_results(cases, "benchmark")
    for result in results:
        if result.index is not None and not audit.machine.gpu:
            result.spec = worker.board.cut_for_cpu(result.spec)
    kept = fitting_cases(worker, audit.machine, results)
    audit.notes += [f"Left out '{format_spec(r.spec)}': {r.message}" for r in results if r.message]
    return [result.spec for result in kept]


def run_audit(
    board: Board,
    submission: Submission,
    ranked: Sequence[Case],
    tests: Sequence[Case] = (),
    *,
    seed: int,
    budget: float | None = None,
    count: int | None = None,
    neighbours: bool = True,
    timeout: float | None = None,
    progress: Progress = quiet,
) -> Audit:
    """Probe the shapes of `ranked`, and sweep round those and the shapes of `tests`.

    `budget` is in seconds from the end of the import. `count` ends the sweep at that many cases,
    skipped ones aside, and without a `budget` it takes as long as they need.
    """
    if budget is None:
        budget = math.inf if count else DEFAULT_BUDGET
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
            caps = board.describe_cpu_limits()
            audit.notes.append(f"The official shapes were cut down to {caps}.")
        probed = _within_reach(worker, audit, ranked)
        swept = group_by_shape(probed + _within_reach(worker, audit, tests))
        auditor = _Auditor(worker, audit, timeout or board.timeouts.test, progress)
        progress(f"importing {submission.path}")
        try:
            auditor.collect(None)
            start = time.monotonic()
            firsts = [group[0] for group in group_by_shape(probed)]
            auditor.probe_all(firsts, start + _PROBE_SHARE * budget)
            auditor.sweep(auditor.share_out(swept, neighbours), start + budget, count or math.inf)
            auditor.conclude()
        except KeyboardInterrupt:
            raise AuditInterrupted(audit) from None
        except SubmissionError as error:
            audit.failure = failure_to_load(submission, error.failure)
        else:
            if missed := sum(format_spec(group[0]) not in auditor.seconds for group in swept):
                note = f"The sweep did not reach {missed} of {len(swept)} listed shapes."
                audit.notes.append(note)
    statuses = {case.status for case in audit.cases}
    if not (audit.failure or audit.findings or statuses - {"skip"}):
        reasons = [case.message for case in audit.cases] or audit.notes
        raise InputError(f"no case could run: {reasons[-1]}{auditor.latest_excuse}")
    audit.passed = not (audit.failure or audit.findings or "fail" in statuses)
    return audit
