"""`popkit new`."""

import importlib.resources
import os
import shlex
from pathlib import Path

import click
import yaml

from popkit.task.board import Board
from popkit.task.errors import InputError
from popkit.task.project import (
    FORMAT_VERSION,
    PROJECT_FILE,
    builtin_project,
    find_board,
    load_project,
)
from popkit.tools.bundler.targets import targets_of, update
from popkit.tools.cli import EXIT_FAILED
from popkit.tools.findings import print_findings
from popkit.tools.options import complete_board, json_option, problem_option
from popkit.tools.output import console, safe, write_json

TEMPLATES = ("cuda", "cutlass", "triton", "torch")
_WITHOUT_A_GPU = {
    "cutlass": "CUTLASS runs only on a GPU; without one, `popkit lint --compile` builds it.",
    "triton": "Triton runs only on a GPU.",
}


def _project_files(board: Board, template: str, folder: Path, bundle: str) -> dict[str, str]:
    settings = {"gpu": board.gpu, "entry": "kernels/entry.py", "bundle": bundle}
    if board.evaluator:
        if board.evaluator.unsupported:
            raise InputError(f"the board '{board.name}' {board.evaluator.unsupported}")
        settings["problem"] = os.path.relpath(board.evaluator.folder, folder.resolve())
    elif board.name not in builtin_project().boards:
        raise InputError(f"'{board.name}' is a board of {board.origin}; give it an 'entry' there")
    project = {"version": FORMAT_VERSION, "boards": {board.name: settings}}
    templates = importlib.resources.files("popkit.tools") / "templates"
    entries = {file.name: file for file in (templates / "entries").iterdir()}
    sources = {
        "entry.py": entries.get(f"{board.name}.py", entries["any.py"]),
        **{file.name: file for file in (templates / template).iterdir() if file.is_file()},
    }
    if board.evaluator and board.evaluator.starter and "task.py" not in board.evaluator.files:
        sources["entry.py"] = board.evaluator.starter  # the problem has entry points of its own
    return {
        PROJECT_FILE: yaml.safe_dump(project, sort_keys=False, allow_unicode=True),
        **{f"kernels/{name}": sources[name].read_text("utf-8") for name in sorted(sources)},
    }


@click.command()
@click.argument("name", metavar="BOARD", shell_complete=complete_board)
@click.argument("folder", required=False, type=click.Path(file_okay=False, path_type=Path))
@click.option("--template", type=click.Choice(TEMPLATES), default="cuda", show_default=True)
@problem_option
@json_option
def command(
    name: str, folder: Path | None, template: str, problem: Path | None, json_path: str | None
) -> None:
    """Start a project for BOARD in FOLDER (by default, a new one named after the board).

    The project is bundled at once, and passes the board's tests. No file is ever overwritten.
    """
    board = find_board(name.lower(), problem=problem)
    stem = Path(board.name).name
    folder, bundle = folder or Path(stem), f"submissions/{stem}.py"
    files = _project_files(board, template, folder, bundle)
    for relative in [*files, bundle]:
        path = folder / relative
        if os.path.lexists(path) or (os.path.lexists(path.parent) and not path.parent.is_dir()):
            taken = path if os.path.lexists(path) else path.parent
            raise InputError(f"{taken} exists, so nothing was written; name another folder")
    for relative, text in files.items():
        (folder / relative).parent.mkdir(parents=True, exist_ok=True)
        with (folder / relative).open("x", encoding="utf-8") as file:
            file.write(text)
    (target,) = targets_of(load_project(folder / PROJECT_FILE).boards[board.name])
    outcome = update(target)

    out = console(json_path)
    written = [folder / relative for relative in [*files, *[bundle] * outcome.passed]]
    for path in written:
        out.print(safe(f"wrote {path}"), soft_wrap=True)
    print_findings(out, folder / bundle, outcome.findings)
    steps = [f"cd {shlex.quote(str(folder))}", f"popkit test {shlex.quote(bundle)}"]
    out.print(safe("\n    ".join(["\nNext:", *steps])), soft_wrap=True)
    out.print(safe("After editing kernels/, run `popkit bundle`."))
    if board.evaluator:
        out.print(safe("This board's own evaluator runs the tests, and needs a GPU."))
    elif template in _WITHOUT_A_GPU:
        out.print(safe(_WITHOUT_A_GPU[template]))
    write_json(json_path, {"passed": outcome.passed, "board": board.name, "files": written})
    if not outcome.passed:
        raise SystemExit(EXIT_FAILED)
