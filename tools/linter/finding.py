"""What a check reports."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Finding:
    """An error is something that the platform refuses, or that cannot run there."""

    severity: Literal["error", "warning"]
    rule: str
    line: int  # 0 for the file as a whole
    message: str
    remedy: str
    source: str | None = None  # `file:line` in the sources, when the file is being bundled


def accepted(findings: Iterable[Finding]) -> bool:
    return all(finding.severity != "error" for finding in findings)
