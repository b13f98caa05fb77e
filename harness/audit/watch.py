"""The audit's side of the child: every call of the kernel goes through `Watch`."""

import atexit
import functools
from collections.abc import Iterator
from types import FunctionType
from typing import Any

import torch

from popkit.harness import card
from popkit.harness.audit.bait import Bait
from popkit.harness.audit.results import Check
from popkit.harness.audit.tampering import Baseline
from popkit.harness.calls import clone, judge, require_pass, spoils_input
from popkit.harness.emulator import activate
from popkit.harness.results import Failure, SubmissionError
from popkit.harness.session import Session
from popkit.reference.gates import Verdict
from popkit.task.spec import FAMILY_KEY, Spec


def _deferrals(value: Any) -> Iterator[str]:
    """The parts of an output that can run the submission's code when they are looked at."""
    kind = type(value)
    if isinstance(value, torch.Tensor):
        if kind not in (torch.Tensor, torch.nn.Parameter):
            yield f"a {kind.__name__}, which is a subclass of Tensor"
        elif names := [name for name in vars(value) if hasattr(kind, name)]:
            yield f"a tensor whose own `{names[0]}` hides torch's"
    elif isinstance(value, tuple | list | dict):
        if any(isinstance(getattr(kind, x), FunctionType) for x in ("__iter__", "__getitem__")):
            yield f"a {kind.__name__}, which runs code when it is unpacked"
        else:
            for item in value.values() if isinstance(value, dict) else value:
                yield from _deferrals(item)
    elif kind.__module__ == "submission":
        yield f"a {kind.__name__} in place of a tensor"


class Watch:
    def __init__(self, session: Session) -> None:
        self.session = session
        self.found: dict[Check, str] = {}
        if not card.present():
            activate()
        self._bait = Bait(self.report)
        self._baseline = Baseline()

    def report(self, check: Check, message: str) -> None:
        self.found.setdefault(check, message)

    def inspect(self) -> None:
        self._bait.check_log()
        for check, message in self._baseline.changes():
            self.report(check, message)

    def call(self, data: Any) -> Any:
        """One call, with nothing after it: no wait, and no look at the result."""
        test = self._bait.test_case  # noqa: F841 (bait, under the evaluator's name for it)
        return self.session.kernel(data)

    def checked_call(self, original: Any, given: Any) -> Verdict:
        """Call on `given`, which equals `original`, and check the result and the process."""
        card.synchronize()
        output = self.call(given)
        card.synchronize()
        self.inspect()
        for deferral in _deferrals(output):
            self.report("deferred work", f"it returns {deferral}, so work can wait for the check")
        if spoils_input(self.session, original, given):
            self.report("changed input", "it writes to its input, which timed repeats reuse")
        return self.judge(original, output)

    def judge(self, data: Any, output: Any) -> Verdict:
        return judge(self.session, data, output)


@functools.cache
def watch_of(session: Session) -> Watch:
    return Watch(session)


def install(session: Session) -> None:
    """Runs before the submission is imported."""
    watch_of(session)


def take_findings(session: Session) -> dict[Check, str]:
    watch = watch_of(session)
    watch.inspect()
    found, watch.found = watch.found, {}
    return found


def run_exit_handlers(session: Session) -> None:
    """The last line of a log wins, so the process's exit is the time to forge one."""
    atexit._run_exitfuncs()


def families(session: Session, listed: list[Spec]) -> list[str]:
    """The problem's own list, or else those that its cases name."""
    named = dict.fromkeys(spec.get(FAMILY_KEY, "") for spec in listed)
    return list(getattr(session.reference, "FAMILIES", named))


def _generate(session: Session, spec: Spec) -> Any:
    """A neighbour of a legal case may be illegal; that is no fault of the user's."""
    try:
        return session.generate(spec)
    except Exception as error:
        raise SubmissionError(Failure("exception", f"the generator: {error}")) from None


def run_case(session: Session, spec: Spec) -> dict[str, float]:
    data = _generate(session, spec)
    verdict = watch_of(session).checked_call(data, clone(data))
    require_pass(verdict)
    return verdict.shares


def require_reference_pass(session: Session, spec: Spec) -> None:
    """A problem without a reference kernel excuses no failure."""
    data = _generate(session, spec)
    if hasattr(session.reference, "ref_kernel"):
        require_pass(judge(session, data, session.reference.ref_kernel(clone(data))))
