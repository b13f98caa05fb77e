"""Options that the commands share."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from popkit.task.errors import InputError
from popkit.task.project import known_boards
from popkit.tools.hosted import GPUS

F = TypeVar("F", bound=Callable[..., Any])

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


def complete_board(ctx: click.Context, param: click.Parameter, start: str) -> list[str]:
    try:
        boards = known_boards(problem=ctx.params.get("problem"))
    except InputError:
        return []
    return [name for name in boards if name.startswith(start)]


def _check_json_path(ctx: click.Context, param: click.Parameter, value: str | None) -> str | None:
    """Refuse before the work is done: a missing folder, or a source file named by a slip."""
    if value is None or value == "-":
        return value
    path = Path(value)
    if not path.parent.is_dir():
        raise click.BadParameter(f"the folder {str(path.parent)!r} does not exist")
    if path.is_file() and path.stat().st_size:
        try:
            json.loads(path.read_bytes())
        except ValueError:
            raise click.BadParameter(f"{value!r} exists and is not JSON; it is kept") from None
    return value


json_option = click.option(
    "--json",
    "json_path",
    metavar="PATH",
    type=click.Path(dir_okay=False, writable=True, allow_dash=True),
    callback=_check_json_path,
    is_eager=True,
    help="Write the result as JSON; '-' for standard output.",
)
leaderboard_option = click.option(
    "--leaderboard",
    metavar="NAME",
    shell_complete=complete_board,
    help="The board, instead of the one in the #!POPCORN header.",
)
gpu_option = click.option(
    "--gpu",
    metavar="NAME",
    shell_complete=lambda ctx, param, start: [gpu for gpu in GPUS if gpu.startswith(start)],
    help="The platform's GPU, instead of the one in the header.",
)
problem_option = click.option(
    "--problem",
    metavar="DIR",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="A problem folder of gpu-mode/reference-kernels, or the whole checkout.",
)
timeout_option = click.option(
    "--timeout",
    metavar="SECONDS",
    type=click.FloatRange(min=0, min_open=True),
    help="The longest that one case may take.",
)


def board_options(command: F) -> F:
    """Adds `leaderboard` and `problem`, for `popkit.tools.api.board_for`."""
    return leaderboard_option(problem_option(command))


def case_options(command: F) -> F:
    """Adds `cases` and `specs`, for `popkit.task.cases.select_cases`."""
    case = click.option(
        "--case",
        "cases",
        metavar="LIST",
        multiple=True,
        help="Official cases by number, such as 0,3-5. Repeatable.",
    )
    spec = click.option(
        "--spec",
        "specs",
        metavar="SPEC",
        multiple=True,
        help="A case of your own, such as 'batch: 2; n: 33; cond: 1; seed: 5'. Repeatable.",
    )
    return case(spec(command))
