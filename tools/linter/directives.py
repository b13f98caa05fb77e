"""The header: what the server or the CLI would refuse, miss, or read differently."""

import re
from collections.abc import Iterator

from popkit.task.board import Board
from popkit.task.errors import suggest
from popkit.task.project import builtin_project
from popkit.tools import header
from popkit.tools.hosted import GPUS
from popkit.tools.linter.finding import Finding
from popkit.tools.linter.request import Upload

_SAFE_FORM = "start the file with `#!POPCORN leaderboard <name>`, then `#!POPCORN gpu <one name>`"
_NEAR_MISS = re.compile(r"\s*(#|//)\s*!?\s*popcorn\W*\s(leaderboard|gpus?)\b", re.IGNORECASE)


def check_directives(text: str, upload: Upload) -> Iterator[Finding]:
    board = upload.board
    if text.startswith(header.BYTE_ORDER_MARK):
        text = text.removeprefix(header.BYTE_ORDER_MARK)
        if header.server_header(text).lines:
            message = "a byte-order mark hides the header from the server, and line 1 from the CLI"
            yield Finding("error", "encoding", 1, message, "save it as UTF-8 without a BOM")
    if bare := re.search(r"^(#|//)!POPCORN[^\r\n]*\r(?!\n)", text, re.MULTILINE):
        line = text.count("\n", 0, bare.start()) + 1
        message = "this line ends in a bare CR, so the CLI reads the next as part of it"
        yield Finding("error", "encoding", line, message, "save it with LF or CRLF line endings")
        return
    server, cli = header.server_header(text), header.cli_header(text)
    for reader, errors in (("server", server.errors), ("CLI", cli.errors)):
        for line, reason in errors:
            yield Finding("error", "header", line, f"the {reader} refuses {reason}", _SAFE_FORM)
    yield from _check_unread(text)

    requested = upload.leaderboard
    if not requested:
        yield Finding("warning", "header", 1, "no directive names the leaderboard", _SAFE_FORM)
    elif server.leaderboard and server.leaderboard != requested:
        yield Finding(
            "error",
            "header",
            server.lines["leaderboard"],
            f"the CLI would send this to {requested!r}, but the server reads "
            f"{server.leaderboard!r} here and refuses the difference",
            "name the board once, in lower case",
        )
    elif board is None or not board.hosted or board.name != requested:
        line = cli.lines.get("leaderboard", 0)
        if board and board.name != requested:
            message = f"this goes to {requested!r}, but --problem is the folder of {board.name!r}"
            remedy = "name the same board in both"
        elif board:
            message, remedy = f"the platform does not host {requested!r}", "run it locally"
        else:
            message = f"popkit does not know the board {requested!r}, so cannot check its GPUs"
            known = suggest(requested, builtin_project().boards)
            remedy = f"{known} (for others, give a checkout of reference-kernels with --problem)"
        yield Finding("warning", "board", line, message, remedy)

    if not upload.gpu:
        yield Finding("warning", "header", 1, "no directive names the GPU", _SAFE_FORM)
    elif refusal := _gpu_refusal(upload.gpu, board):
        yield Finding("error", "gpu", cli.lines.get("gpu", 0), *refusal)


def _gpu_refusal(gpu: str, board: Board | None) -> tuple[str, str] | None:
    """Why the platform would not run `board` on `gpu`, and the remedy."""
    offered: tuple[str, ...] = GPUS
    if board and board.hosted:
        if board.evaluator and board.evaluator.gpus:
            offered = board.evaluator.gpus
        elif builtin := builtin_project().boards.get(board.name):
            offered = (builtin.gpu,)
    if gpu in offered:
        return None
    spelled = [name for name in offered if name.lower() == gpu.lower()]
    remedy = f"write {spelled[0]}: letter case counts" if spelled else suggest(gpu, offered)
    return f"the GPU {gpu!r} is not on the board's list", remedy


def _check_unread(text: str) -> Iterator[Finding]:
    length = header.header_length(text)
    lines = {directive.line for directive in header.directives(text)}
    for number, line in enumerate(text.split("\n"), 1):
        if number in lines and number > length:
            message = f"only the CLI reads this directive: the server stops at line {length + 1}"
            yield Finding("warning", "header", number, message, _SAFE_FORM)
        elif number not in lines and _NEAR_MISS.match(line):
            message = "nothing reads this directive: it must start with exactly `#!POPCORN `"
            yield Finding("warning", "header", number, message, _SAFE_FORM)
