"""leaderboard.yaml, and the search for a board by its name."""

import functools
import importlib.resources
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from popkit.task.board import RANKINGS, Board
from popkit.task.document import Field, read_document
from popkit.task.errors import InputError, suggest
from popkit.task.folders import find_problem, list_problems, load_problem

PROJECT_FILE = "leaderboard.yaml"
FORMAT_VERSION = 1
CHECKOUT_VARIABLE = "POPKIT_PROBLEMS"


@dataclass(frozen=True)
class Project:
    """A leaderboard.yaml and the boards that it lists."""

    file: Path
    boards: dict[str, Board]


@functools.cache
def builtin_project() -> Project:
    """The boards that come with popkit."""
    file = Path(str(importlib.resources.files("popkit") / PROJECT_FILE)).resolve()
    return _read_project(file, inherited={})


def load_project(file: Path) -> Project:
    """Read a leaderboard.yaml. An entry named like a built-in board starts from that board."""
    builtin = builtin_project()
    if file.resolve() == builtin.file:
        return builtin
    return _read_project(file.absolute(), inherited=builtin.boards)


def find_project(near: Path | None = None) -> Project | None:
    """The nearest leaderboard.yaml at or above `near`, else at or above the working folder."""
    for start in filter(None, (near and near.resolve(), Path.cwd())):
        for folder in (start, *start.parents):
            if (folder / PROJECT_FILE).is_file():
                return load_project(folder / PROJECT_FILE)
    return None


def known_boards(near: Path | None = None, problem: Path | None = None) -> dict[str, Board]:
    """Every board that `find_board` would find."""
    if problem:
        return {listing.name: load_problem(listing) for listing in list_problems(problem)}
    checkout = _checkout()
    return (known_boards(problem=checkout) if checkout else {}) | _listed_boards(near)


def find_board(name: str | None, near: Path | None = None, problem: Path | None = None) -> Board:
    """The board in `problem`; else the project's, a built-in one, or one in $POPKIT_PROBLEMS."""
    if problem:
        return find_problem(problem, name)
    boards = _listed_boards(near)
    if name in boards:
        return boards[name]
    if checkout := _checkout():
        return find_problem(checkout, name)
    raise InputError(
        f"no board '{name}'; {suggest(name or '', boards)} (for the platform's other boards, give "
        "a checkout of gpu-mode/reference-kernels with --problem)"
    )


def _checkout() -> Path | None:
    value = os.environ.get(CHECKOUT_VARIABLE)
    if value and not Path(value).is_dir():
        raise InputError(f"${CHECKOUT_VARIABLE} names {value}, which is not a folder")
    return Path(value) if value else None


def _listed_boards(near: Path | None) -> dict[str, Board]:
    project = find_project(near)
    return builtin_project().boards | (project.boards if project else {})


def _read_project(file: Path, inherited: dict[str, Board]) -> Project:
    document = read_document(file)
    version = document.mapping().get("version")
    if version and version.integer() > FORMAT_VERSION:
        raise version.error(f"this popkit reads version {FORMAT_VERSION}; upgrade it")
    entries = document.mapping(("version", "boards"), required=("boards",))["boards"].mapping()
    boards = {
        name: _read_board(name, entry, inherited.get(name)) for name, entry in entries.items()
    }
    return Project(file, boards)


def _read_board(name: str, entry: Field, inherited: Board | None) -> Board:
    if name.lower().split() != [name]:
        raise entry.error("a board's name is one lower-case word")
    fields = entry.mapping([*_READERS, "problem"])
    board = inherited or Board(name, entry.file)
    if problem := fields.pop("problem", None):
        if "reference" in fields:
            raise problem.error("give either 'problem' or 'reference', not both")
        folder = problem.existing_path()
        try:
            board = find_problem(folder, name)
        except InputError as error:
            raise problem.error(str(error)) from None
    # What is built from sources belongs to one project, and is never inherited.
    changes: dict[str, Any] = {"entry": None, "bundle": None, "baseline_entry": None}
    for key, field in fields.items():
        changes[key] = _READERS[key](field)
        if key in ("timeouts", "timing"):
            changes[key] = replace(getattr(board, key), **changes[key])
    lines = {key: field.line for key, field in fields.items()}
    board = replace(board, name=name, origin=entry.file, lines=lines, **changes)
    for key, needed in _NEEDS:
        if key in fields and needed not in fields:
            raise fields[key].error(f"needs '{needed}' beside it")
    for key in board.cpu_limits:
        if any(type(spec.get(key, 0)) is not int for spec in board.tests + board.benchmarks):
            raise fields.get("cpu_limits", entry).error(f"'{key}' is no number, so has no limit")
    return board


def _read_timeouts(field: Field) -> dict[str, int]:
    fields = field.mapping(("test", "benchmark", "ranked"))
    return {stage: seconds.integer() for stage, seconds in fields.items()}


def _read_timing(field: Field) -> dict[str, int | str]:
    return {
        key: value.choice(("first", "every")) if key == "warm_up" else value.integer(minimum=0)
        for key, value in field.mapping(("first_seed_offset", "warm_up")).items()
    }


_READERS: dict[str, Callable[[Field], Any]] = {
    "description": Field.text,
    "gpu": Field.text,
    "hosted": Field.boolean,
    "task": Field.path,
    "reference": Field.path,
    "entry": Field.path,
    "bundle": Field.path,
    "baseline_entry": Field.path,
    "baseline": Field.path,
    "ranking_by": lambda field: field.choice(RANKINGS),
    "timeouts": _read_timeouts,
    "timing": _read_timing,
    "cpu_limits": lambda field: {key: limit.integer() for key, limit in field.mapping().items()},
    "tests": Field.specs,
    "benchmarks": Field.specs,
}
_NEEDS = (("entry", "bundle"), ("baseline_entry", "baseline"), ("reference", "task"))
