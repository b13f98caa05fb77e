"""`popkit bundle`."""

import os
from pathlib import Path

import click

from popkit.task.errors import InputError, suggest
from popkit.task.project import PROJECT_FILE, find_project
from popkit.tools.bundler.targets import Target, targets_of, update
from popkit.tools.cli import EXIT_FAILED
from popkit.tools.findings import print_findings
from popkit.tools.options import complete_board, json_option
from popkit.tools.output import console, progress, safe, table, write_json

_EXAMPLE = "boards:\n  eigh: {entry: main.py, bundle: submissions/eigh.py}"
_STATUS = {
    "written": "written",
    "fresh": "up to date",
    "stale": "stale: run `popkit bundle`",
    "missing": "missing: run `popkit bundle`",
    "refused": "not written: the platform would refuse it",
    "edited": "kept: popkit did not write this file as it stands; move it away to bundle here",
}


def _select(names: tuple[str, ...]) -> list[Target]:
    project = find_project()
    if project is None:
        raise InputError(
            f"no {PROJECT_FILE} here or above. `popkit new BOARD` starts a project; for sources "
            f"that you have, write one like this:\n{_EXAMPLE}"
        )
    for name in names:
        if name.endswith(".py"):
            raise InputError(f"give a board, not a file: its 'entry' in {project.file} is bundled")
        if name not in project.boards:
            raise InputError(
                f"no board '{name}' in {project.file}; {suggest(name, project.boards)}"
            )
        if not targets_of(project.boards[name]):
            raise InputError(f"{project.file}: the board '{name}' has no 'entry' to bundle")
    boards = [project.boards[name] for name in dict.fromkeys(names or project.boards)]
    targets = [target for board in boards for target in targets_of(board)]
    if not targets:
        raise InputError(f"{project.file}: no board has an 'entry' to bundle")
    paths = [t.path.resolve() for board in project.boards.values() for t in targets_of(board)]
    for target in targets:
        if paths.count(target.path.resolve()) > 1:
            raise InputError(f"{project.file}: two bundles have the path {target.path}")
    return targets


@click.command()
@click.argument("boards", metavar="[BOARD]...", nargs=-1, shell_complete=complete_board)
@click.option("--check", is_flag=True, help="Write nothing; fail if a bundle is not up to date.")
@json_option
def command(boards: tuple[str, ...], check: bool, json_path: str | None) -> None:
    """Make each board's entry, with its local modules and CUDA files, into one file to upload.

    The boards come from the nearest leaderboard.yaml; all are bundled if none is named.
    """
    outcomes = []
    with progress() as say:
        for target in _select(boards):
            say(f"bundling {target.path.name}")
            outcomes.append(update(target, write=not check))
    out, rows = console(json_path), table("board", "bundle", ">bytes", "status")
    for outcome in outcomes:
        path = Path(os.path.relpath(outcome.path))
        print_findings(out, path, outcome.findings)
        status = safe(_STATUS[outcome.status], "green" if outcome.passed else "red")
        rows.add_row(safe(outcome.board), safe(path), f"{outcome.bytes:,}", status)
    out.print(rows)
    passed = all(outcome.passed for outcome in outcomes)
    write_json(json_path, {"passed": passed, "bundles": outcomes})
    if not passed:
        raise SystemExit(EXIT_FAILED)
