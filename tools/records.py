"""What `history` and `report` share: choosing records, and words for them."""

from datetime import datetime
from pathlib import Path

import click

from popkit.harness.history import Record, read_history
from popkit.harness.results import Run
from popkit.tools.output import duration, printable


def matching_records(file: Path | None, leaderboard: str | None) -> list[Record]:
    records, complaints = read_history()
    for complaint in complaints:
        click.echo(f"Left out: {printable(complaint)}", err=True)
    path = file and str(file.resolve())
    board = leaderboard and leaderboard.lower()
    return [r for r in records if path in (None, r.path) and board in (None, r.run.board)]


def local_time(record: Record) -> str:
    return f"{datetime.fromisoformat(record.time).astimezone():%Y-%m-%d %H:%M}"


def outcome(run: Run) -> str:
    if not run.passed:
        return "failed"
    if run.score is not None:
        return duration(run.score)
    return f"{sum(case.status == 'pass' for case in run.cases)} passed"
