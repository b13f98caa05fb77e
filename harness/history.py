"""The record of runs: one file each, so that concurrent runs and kills cannot damage another."""

import functools
import json
import os
import secrets
from collections.abc import Iterable
from dataclasses import dataclass, fields
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TypeVar

from popkit import __version__
from popkit.harness.results import CaseResult, Failure, Launch, Machine, Run, Stats
from popkit.harness.scoring import within_noise
from popkit.task.files import plain, write_atomically
from popkit.task.spec import format_spec

FORMAT_VERSION = 1
# Separate runs differ more than files that take turns in one run.
REGRESSION = 1.03

T = TypeVar("T")


@dataclass(frozen=True)
class Record:
    id: str
    time: str
    popkit: str
    # The submission's absolute path; `run.file` is as the user typed it.
    path: str
    run: Run


@dataclass(frozen=True)
class Regression:
    spec: str
    # The fastest earlier run of this case, and this run's time over that one's.
    since: str
    ratio: float


def history_folder() -> Path:
    state = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state")
    return Path(os.environ.get("POPKIT_HISTORY") or state / "popkit" / "history")


def record_run(run: Run) -> Record:
    now = datetime.now(UTC)
    path = str(Path(run.file).resolve())
    record = Record(secrets.token_hex(4), now.isoformat(), __version__, path, run)
    folder = history_folder()
    # Records hold paths and whatever a submission printed.
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    text = json.dumps({"version": FORMAT_VERSION, **plain(record)})
    write_atomically(folder / f"{now:%Y%m%dT%H%M%S}-{record.id}.json", text)
    return record


def read_history() -> tuple[list[Record], list[str]]:
    """Every record, oldest first, and a complaint for each file that cannot be read."""
    records, complaints = [], []
    for file in history_folder().glob("*.json"):
        try:
            data = json.loads(file.read_bytes())
            if data["version"] > FORMAT_VERSION:
                complaints.append(f"{file} was written by a newer popkit")
            else:
                records.append(_build(Record, data, run=_read_run(data["run"])))
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            complaints.append(f"{file} cannot be read: {error!r}")
    return sorted(records, key=lambda record: record.time), complaints


def series_of(record: Record) -> tuple[str, ...]:
    """Runs with the same key can be compared: one file, timed one way on one card."""
    run = record.run
    return run.board, str(run.machine.gpu), record.path, str(run.settings), str(run.protocol)


def find_regressions(records: Iterable[Record]) -> dict[str, list[Regression]]:
    """By record id, the cases that are clearly slower than in the best earlier run."""
    best: dict[tuple[str, ...], tuple[Stats, str]] = {}
    found: dict[str, list[Regression]] = {}
    for record in records:
        for case in record.run.cases:
            if case.stats is None:
                continue
            spec = format_spec(case.spec)
            key = (*series_of(record), spec)
            earlier, since = best.setdefault(key, (case.stats, record.id))
            ratio = case.stats.mean / earlier.mean
            if ratio < 1:
                best[key] = case.stats, record.id
            elif ratio > REGRESSION and not within_noise([case.stats], [earlier]):
                found.setdefault(record.id, []).append(Regression(spec, since, ratio))
    return found


@functools.cache
def _field_names(kind: Any) -> frozenset[str]:
    return frozenset(field.name for field in fields(kind))


def _build(kind: type[T], data: dict[str, Any], **parts: Any) -> T:
    """Keys that a later release adds within this version are passed over."""
    if not (names := _field_names(kind)).issuperset(data):  # type: ignore[arg-type]
        data = {key: value for key, value in data.items() if key in names}
    return kind(**data | parts)


def _read_run(data: dict[str, Any]) -> Run:
    return _build(
        Run,
        data,
        machine=_build(Machine, data["machine"]),
        failure=data["failure"] and _build(Failure, data["failure"]),
        cases=[_read_case(case) for case in data["cases"]],
    )


def _read_case(data: dict[str, Any]) -> CaseResult:
    return _build(
        CaseResult,
        data,
        # JSON has no infinity, which is the share of a limit of zero.
        shares={gate: float("inf" if s is None else s) for gate, s in data["shares"].items()},
        failure=data["failure"] and _build(Failure, data["failure"]),
        stats=data["stats"] and _build(Stats, data["stats"]),
        launches=[_build(Launch, launch) for launch in data["launches"]],
    )
