"""Printing the linter's findings, for `lint`, `bundle` and `submit`."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from rich.console import Console

from popkit.tools.linter.finding import Finding
from popkit.tools.output import safe

_SHOWN_PER_RULE = 20


def print_findings(out: Console, path: Path, findings: Iterable[Finding]) -> None:
    """One `file:line:` entry each, in the form that editors and terminals turn into a link."""
    counts: Counter[str] = Counter()
    for finding in findings:
        counts[finding.rule] += 1
        if counts[finding.rule] <= _SHOWN_PER_RULE:
            place = finding.source or (f"{path}:{finding.line}" if finding.line else path)
            colour = "red" if finding.severity == "error" else "yellow"
            out.print(
                safe(f"{place}:", "bold"),
                safe(f"{finding.severity}:", colour),
                safe(finding.message),
                safe(f"[{finding.rule}]", "dim"),
                soft_wrap=True,
            )
            out.print(safe(f"    remedy: {finding.remedy}"), soft_wrap=True)
    for rule, count in counts.items():
        if count > _SHOWN_PER_RULE:
            out.print(safe(f"... and {count - _SHOWN_PER_RULE} more [{rule}]; --json lists all"))
