"""A submission's `#!POPCORN` directives, as the platform's server and its CLI each read them.

The two disagree: the server reads only the opening comment block and is strict, while the CLI
reads every line of the file and lets the last directive win.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

MARKERS = ("#!POPCORN", "//!POPCORN")
BYTE_ORDER_MARK = "\ufeff"


@dataclass(frozen=True)
class Directive:
    line: int
    key: str  # lower-cased, with `gpus` read as `gpu`; empty if the line has none
    values: tuple[str, ...]


@dataclass
class Header:
    """One reader's view. `errors` holds (line, reason) for all that this reader refuses."""

    leaderboard: str | None = None
    gpus: tuple[str, ...] = ()
    lines: dict[str, int] = field(default_factory=dict)  # where each key was taken from
    errors: list[tuple[int, str]] = field(default_factory=list)

    def take(self, directive: Directive) -> None:
        self.lines[directive.key] = directive.line
        if directive.key == "gpu":
            self.gpus = directive.values
        else:
            self.leaderboard = directive.values[0]


def directives(text: str) -> Iterator[Directive]:
    """Every line of the file that has the form of a directive."""
    for number, line in enumerate(text.split("\n"), 1):
        if line.startswith(MARKERS):
            marker, *words = line.split()
            if marker in MARKERS:
                key = words[0].lower() if words else ""
                yield Directive(number, "gpu" if key == "gpus" else key, tuple(words[1:]))


def header_length(text: str) -> int:
    """How many lines the server reads: those before the first that is not a comment."""
    lines = text.split("\n")
    return next((i for i, line in enumerate(lines) if not line.startswith(("#", "//"))), len(lines))


def server_header(text: str) -> Header:
    header, length = Header(), header_length(text)
    for directive in directives(text):
        if directive.line > length:
            break
        if directive.key not in ("leaderboard", "gpu"):
            header.errors.append((directive.line, f"the unknown key {directive.key!r}"))
        elif not directive.values:
            header.errors.append((directive.line, f"{directive.key!r} without a value"))
        elif directive.key in header.lines:
            header.errors.append((directive.line, f"a second {directive.key!r} directive"))
        else:
            header.take(directive)
    return header


def cli_header(text: str) -> Header:
    header = Header()
    for directive in directives(text):
        if directive.key == "gpu" or (directive.key == "leaderboard" and directive.values):
            header.take(directive)
    if len(header.gpus) > 1:
        header.errors.append((header.lines["gpu"], f"several GPUs: {' '.join(header.gpus)}"))
    return header


def intended_header(text: str) -> Header:
    """What the author meant, for local runs: the server's reading, its gaps filled by the CLI's.

    A byte-order mark and the letter case of the board's name are overlooked; `lint` reports them.
    """
    text = text.removeprefix(BYTE_ORDER_MARK)
    server, cli = server_header(text), cli_header(text)
    board = server.leaderboard or cli.leaderboard
    return Header(board and board.lower(), server.gpus or cli.gpus, cli.lines | server.lines)


def format_header(leaderboard: str, gpu: str) -> str:
    """The form that both readers agree on."""
    return f"#!POPCORN leaderboard {leaderboard}\n#!POPCORN gpu {gpu}\n"
