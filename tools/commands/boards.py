"""`popkit boards`."""

from pathlib import Path

import click
from rich.console import Console

from popkit.task.board import Board
from popkit.task.project import find_board, known_boards
from popkit.tools.options import complete_board, json_option, problem_option
from popkit.tools.output import console, safe, table, write_json
from popkit.tools.render import CaseTable


@click.command()
@click.argument("name", required=False, shell_complete=complete_board)
@problem_option
@json_option
def command(name: str | None, problem: Path | None, json_path: str | None) -> None:
    """List the boards that popkit knows, or the cases of the board NAME.

    These are the built-in boards, the nearest leaderboard.yaml's, and those of the checkout given
    by --problem or $POPKIT_PROBLEMS.
    """
    out = console(json_path)
    if name:
        boards = [find_board(name.lower(), problem=problem)]
        _print_cases(out, boards[0])
    else:
        boards = list(known_boards(problem=problem).values())
        rows = table("board", "GPU", ">tests", ">benchmarks", "ranking", "")
        for board in boards:
            counts = (len(board.tests), len(board.benchmarks))
            cells = (board.name, board.gpu, *counts, board.ranking_by, _remark(board))
            rows.add_row(*map(safe, cells))
        out.print(rows)
    write_json(json_path, {"boards": boards})


def _remark(board: Board) -> str:
    if board.evaluator and board.evaluator.unsupported:
        return f"cannot run: {board.evaluator.unsupported}"
    return board.description + ("" if board.hosted else " (not on the platform)")


def _print_cases(out: Console, board: Board) -> None:
    out.print(safe(f"{board.name}: {_remark(board)}", "bold"))
    out.print(safe(f"{board.gpu}; ranking by {board.ranking_by}; from {board.origin}"))
    for title, specs in (("Tests", board.tests), ("Benchmarks", board.benchmarks)):
        rows = CaseTable(specs, ">seed")
        for index, spec in enumerate(specs):
            rows.add(str(index), spec, safe(spec.get("seed", "")))
        out.print(safe(f"\n{title}", "bold"), rows.table)
