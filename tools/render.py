"""What the tables of `test`, `bench` and `profile` share."""

from collections.abc import Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from popkit.harness.results import CaseResult, Failure, Machine, Run
from popkit.harness.runs import BUILD_LIMIT
from popkit.task.spec import Spec, format_spec
from popkit.tools.output import safe, table

STATUS_STYLES = {"pass": "green", "fail": "bold red", "skip": "yellow"}
# Failures beyond these get one line each; the JSON holds all of every one.
_DETAILED_FAILURES = 3
_DETAIL_LINES = 30


def label(run: Run) -> str:
    return " ".join([run.file, *(f"{name}={value}" for name, value in run.settings.items())])


def machine_name(machine: Machine) -> str:
    return f"{machine.gpu or 'CPU'}, torch {machine.torch}"


def verdict(passed: bool, failed: bool) -> str:
    """Only an interrupted run has neither passed nor failed."""
    return "PASS" if passed else "FAIL" if failed else "UNFINISHED"


def case_number(case: CaseResult, command: str) -> str:
    """In `test`, a ranked shape is told from a test by a 'b'."""
    if case.index is None:
        return "-"
    return f"b{case.index}" if command == "test" and case.group == "benchmark" else str(case.index)


class CaseTable:
    """A table whose rows open with a case's number and the keys of its spec, but for the seed."""

    def __init__(self, specs: Sequence[Spec], *headers: str) -> None:
        samples = {key: value for spec in specs for key, value in spec.items() if key != "seed"}
        self._keys = list(samples)
        keys = [f">{key}" if isinstance(value, int) else key for key, value in samples.items()]
        self.table: Table = table(">#", *keys, *headers)

    def add(self, number: str, spec: Spec, *cells: Text | str) -> None:
        values = [safe(spec.get(key, "")) for key in self._keys]
        self.table.add_row(number, *values, *cells)


def status_cell(case: CaseResult) -> Text:
    words = case.failure.cause if case.failure else case.status
    return safe(
        words + (" (cut)" if case.cut_from and case.status == "pass" else ""),
        STATUS_STYLES[case.status],
    )


def percent(share: float) -> str:
    return f"{share:.1%}" if share < 10 else f"{float(f'{share:.2g}'):g}×"


def margin_cell(case: CaseResult, *, named: bool = True) -> Text:
    """The gate of which the case uses most."""
    if not case.shares:
        return safe("")
    gate, share = max(case.shares.items(), key=lambda item: item[1])
    style = "red" if share > 1 else "yellow" if share > 0.5 else ""
    return safe(f"{percent(share):>6}" + (f" {gate}" if share and named else ""), style)


def print_block(out: Console, text: str) -> None:
    lines = text.strip("\n").splitlines()
    if len(lines) > _DETAIL_LINES:
        half = _DETAIL_LINES // 2
        lines[half:-half] = [f"[{len(lines) - _DETAIL_LINES} lines left out; --json has them]"]
    for line in lines:
        out.print(safe(f"    {line}", "dim"), soft_wrap=True)


def _print_failure(out: Console, where: str, failure: Failure, detailed: bool) -> None:
    gate = f" at the gate '{failure.gate}'" if failure.gate else ""
    head = safe(f"{where}: {failure.cause}{gate}: ", "bold red")
    out.print(Text.assemble(head, safe(failure.message)), soft_wrap=True)
    if detailed:
        print_block(out, failure.detail)


def print_remarks(out: Console, run: Run, *, named: bool = False) -> None:
    """Whatever was printed, failed or was skipped, and the run's notes."""
    prefix = f"{label(run)}: " if named else ""
    if run.output.strip():
        out.print(safe(f"{prefix}printed:", "bold"))
        print_block(out, run.output)
    if run.failure:
        _print_failure(out, label(run), run.failure, detailed=True)
    printing = [case for case in run.cases if case.output.strip()]
    for case in printing[:_DETAILED_FAILURES]:
        out.print(safe(f"{prefix}printed in '{format_spec(case.spec)}':", "bold"))
        print_block(out, case.output)
    details: set[str] = set()
    for case in run.cases:
        if case.failure:
            fresh = case.failure.detail not in details and len(details) < _DETAILED_FAILURES
            _print_failure(out, f"{prefix}'{format_spec(case.spec)}'", case.failure, fresh)
            details.add(case.failure.detail)
    skipped: dict[str, list[str]] = {}
    for case in () if run.failure else run.cases:
        if case.status == "skip":
            skipped.setdefault(case.message, []).append(case_number(case, run.command))
    for reason, numbers in skipped.items():
        out.print(safe(f"{prefix}Skipped {', '.join(numbers)}: {reason}", "yellow"))
    for note in run.notes:
        out.print(safe(prefix + note, "yellow"))


def import_time(run: Run) -> str:
    if run.import_seconds is None:
        return ""
    if run.machine.gpu is None:
        return f"imported in {run.import_seconds:.1f} s"
    return f"imported in {run.import_seconds:.1f} s of the {BUILD_LIMIT} s allowed"
