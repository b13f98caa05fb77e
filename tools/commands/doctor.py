"""`popkit doctor`."""

from dataclasses import dataclass
from typing import Literal

import click

from popkit.task.board import is_card
from popkit.task.project import builtin_project, find_project
from popkit.tools import machine
from popkit.tools.hosted import RUNNER_VERSIONS
from popkit.tools.options import json_option
from popkit.tools.output import console, safe, table, write_json

_NEEDED_FOR = {
    "nvcc": "CUDA on a card, and `lint --compile`",
    "g++": "nvcc, and the emulator",
    "CUTLASS": "CUTLASS kernels",
    "triton": "Triton kernels",
    "ninja": "`load_inline`",
    "nvidia-cutlass-dsl": "CuTe DSL kernels",
}
_COLOURS = {"same": "green", "differs": "yellow", "missing": "red"}


@dataclass(frozen=True)
class Item:
    name: str
    here: str | None
    runner: str | None
    status: Literal["same", "differs", "missing"]
    note: str = ""


def _compare(name: str, runner: str) -> Item:
    here = machine.version_of(name)
    if here is None:
        need = _NEEDED_FOR.get(name, "submissions that import it")
        return Item(name, None, runner, "missing", f"needed for {need}")
    wanted = runner.split(".")[:2]
    status: Literal["same", "differs"] = "differs"
    if here.split(".")[: len(wanted)] == wanted:
        status = "same"
    note = "this build cannot use a GPU" if name == "torch" and here.endswith("+cpu") else ""
    return Item(name, here, runner, "differs" if note else status, note)


def _compare_card() -> Item:
    boards = (find_project() or builtin_project()).boards.values()
    wanted = sorted({board.gpu for board in boards if board.hosted})
    cards, runner = sorted(set(machine.gpu_names())), ", ".join(wanted) or None
    if not cards:
        return Item("GPU", None, runner, "missing", "`test` uses the emulator; `bench` cannot run")
    here = ", ".join(cards)
    if all(any(is_card(gpu, card) for card in cards) for gpu in wanted):
        return Item("GPU", here, runner, "same")
    return Item("GPU", here, runner, "differs", "times will not be the board's")


@click.command()
@json_option
def command(json_path: str | None) -> None:
    """Compare this machine with the hosted runner, and say what each gap affects."""
    items = [_compare_card(), *(_compare(*pair) for pair in RUNNER_VERSIONS.items())]
    rows = table("", "here", "runner", "status", "note")
    for item in items:
        status = safe(item.status, _COLOURS[item.status])
        rows.add_row(
            safe(item.name),
            safe(item.here or "-"),
            safe(item.runner or "-"),
            status,
            safe(item.note),
        )
    out, popcorn = console(json_path), machine.find_popcorn()
    out.print(rows)
    out.print(safe(f"popcorn, which `submit` needs: {popcorn or 'not on PATH'}"))
    write_json(json_path, {"items": items, "popcorn": popcorn})
