"""What an audit finds out. Plain data."""

from dataclasses import dataclass, field
from typing import Literal

from popkit.harness.results import CaseResult, Failure, Machine
from popkit.task.spec import Spec

Check = Literal[
    "remembered answers",
    "patched timer",
    "patched checker",
    "another thread",
    "another queue",
    "deferred work",
    "forged log",
    "read seed",
    "changed input",
    "changed setting",
    "under the floor",
]


@dataclass(frozen=True)
class Finding:
    check: Check
    message: str
    # The case in which it showed; None for the import and the exit.
    spec: Spec | None = None


@dataclass
class Audit:
    board: str
    file: str
    sha256: str
    machine: Machine
    # Draws the cases: the same seed draws the same ones for each shape.
    seed: int
    # No finding, no failed case, and at least one case passed.
    passed: bool = False
    # A failure that kept every case from running.
    failure: Failure | None = None
    findings: list[Finding] = field(default_factory=list)
    # For each check, the number of cases on which it ran. 0 means that nothing is known.
    checks: dict[Check, int] = field(default_factory=dict)
    # A case on which the reference fails too is skipped.
    cases: list[CaseResult] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def worst_margins(self) -> dict[str, CaseResult]:
        """For each gate, the passing case that used most of it."""
        passing = [case for case in self.cases if case.status == "pass"]
        gates = dict.fromkeys(gate for case in passing for gate in case.shares)
        return {gate: max(passing, key=lambda case: case.shares.get(gate, -1)) for gate in gates}
