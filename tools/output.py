"""Printing: tables, progress and JSON. No text is ever read as markup or as a control code."""

import json
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from popkit.task.files import plain, write_atomically

JSON_VERSION = 1

# Control codes, the marks that reorder text, and bytes of a file name that are not UTF-8.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(value: object) -> str:
    """`value` as text, with anything that a terminal would obey written as an escape."""
    lines = str(value).replace("\r\n", "\n")
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], lines)


def safe(value: object, style: str = "") -> Text:
    """Anything that came from a user or a submission, ready for a table or a console."""
    return Text(printable(value), style=style)


def console(json_path: str | None = None) -> Console:
    """Where people read: standard output, or standard error if `--json -` has taken that."""
    stderr = json_path == "-"
    # A pipe or a log has no width, and rich would fold tables at 80 columns.
    width = None if (sys.stderr if stderr else sys.stdout).isatty() else 200
    return Console(stderr=stderr, width=width, markup=False, emoji=False, highlight=False)


def table(*headers: str, title: object = None) -> Table:
    """A table in popkit's style. A header that starts with '>' makes a column of numbers."""
    result = Table(
        title=None if title is None else safe(title, "bold"),
        title_justify="left",
        box=box.SIMPLE_HEAD,
        pad_edge=False,
        collapse_padding=True,
    )
    for header in headers:
        number = header.startswith(">")
        result.add_column(
            safe(header.removeprefix(">")),
            justify="right" if number else "left",
            overflow="fold",
            no_wrap=number,
        )
    return result


@contextmanager
def progress() -> Iterator[Callable[[str], None]]:
    """Yields a function that says what is going on, on standard error if that is a terminal."""
    if not sys.stderr.isatty():
        yield lambda message: None
        return
    with Console(stderr=True).status("starting") as status:
        yield lambda message: status.update(safe(message))


def duration(seconds: float) -> str:
    """Four significant digits, in the unit that suits."""
    for unit, scale in (("s", 1.0), ("ms", 1e-3)):
        if seconds >= scale:
            return f"{seconds / scale:#.4g}".rstrip(".") + f" {unit}"
    return f"{seconds * 1e6:#.4g}".rstrip(".") + " µs"


def write_json(json_path: str | None, result: Any) -> None:
    """Serve `--json`: write a dataclass or a dict to that path, or to standard output for '-'."""
    if json_path is None:
        return
    text = json.dumps({"version": JSON_VERSION, **plain(result)}, indent=2) + "\n"
    if json_path == "-":
        sys.stdout.write(text)
    else:
        write_atomically(Path(json_path), text)
