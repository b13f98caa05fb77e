"""An upload as a user asks for it: a file, with board and GPU as the platform's CLI picks them."""

from dataclasses import dataclass
from pathlib import Path

from popkit.task.board import Board
from popkit.task.errors import InputError
from popkit.task.project import find_board, find_project
from popkit.tools.header import cli_header
from popkit.tools.hosted import MAX_UPLOAD_BYTES


@dataclass(frozen=True)
class Upload:
    path: Path
    content: bytes  # cut just past the platform's limit
    leaderboard: str | None
    gpu: str | None
    board: Board | None  # None where popkit does not know it


def read_upload(
    path: Path, leaderboard: str | None = None, gpu: str | None = None, problem: Path | None = None
) -> Upload:
    with path.open("rb") as file:
        content = file.read(MAX_UPLOAD_BYTES + 1)
    header = cli_header(content.decode("utf-8-sig", errors="replace"))
    name = (leaderboard or header.leaderboard or "").lower() or None
    find_project(path.parent)  # a wrong leaderboard.yaml is an error; an unknown board is not
    try:
        board = find_board(name, path.parent, problem)
    except InputError:
        if problem:
            raise
        board = None
    return Upload(path, content, name, gpu or next(iter(header.gpus), None), board)
