"""`popkit profile`."""

import re
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

import click
from rich.table import Table

from popkit.harness.results import CaseResult, Launch, span
from popkit.task.spec import format_spec
from popkit.tools import api, render
from popkit.tools.cli import EXIT_FAILED
from popkit.tools.options import FILE, board_options, case_options, json_option, timeout_option
from popkit.tools.output import console, duration, progress, safe, table, write_json

_NAME_LIMIT = 90


@click.command()
@click.argument("file", type=FILE)
@board_options
@case_options
@click.option("--timeline", is_flag=True, help="A row for each launch, not for each kernel.")
@click.option("--ncu", is_flag=True, help="Run Nsight Compute on one case, and keep its report.")
@click.option(
    "--launches",
    "ncu_launches",
    metavar="N",
    type=click.IntRange(min=1),
    default=10,
    show_default=True,
    help="The most launches that --ncu profiles.",
)
@timeout_option
@json_option
def command(file: Path, timeline: bool, ncu: bool, json_path: str | None, **options: Any) -> None:
    """Show what one call of FILE's custom_kernel runs on the card, for each benchmark.

    The generator, the flush and the checker stay out of the profile.
    """
    report = Path(f"{file.stem}-{datetime.now():%Y%m%d-%H%M%S}.ncu-rep") if ncu else None
    with progress() as show:
        run = api.profile(file, ncu_report=report, progress=show, **options)
    write_json(json_path, run)
    out = console(json_path)
    out.print(safe(f"{run.board}: {run.file}; {render.machine_name(run.machine)}", "bold"))
    if report:
        out.print(safe(run.output), soft_wrap=True)
        run.output = ""
    else:
        for case in run.cases:
            if case.status == "pass":
                out.print(safe(f"\n{_heading(case)}", "bold"))
                out.print(_table(case.launches, timeline))
    render.print_remarks(out, run)
    if not run.passed:
        raise SystemExit(EXIT_FAILED)


def _heading(case: CaseResult) -> str:
    gaps = sum(launch.gap for launch in case.launches)
    return (
        f"{format_spec(case.spec)}: {duration(span(case.launches))} from first start to last "
        f"end, {duration(gaps)} of it in gaps"
    )


def _short_name(name: str) -> str:
    """Without the return type and the parameters, which only fill lines."""
    name = re.sub(r"^void |\(anonymous namespace\)::|(?<=\S)\([^()]*\)$", "", name)
    return name if len(name) <= _NAME_LIMIT else name[: _NAME_LIMIT - 1] + "…"


def _table(launches: Sequence[Launch], timeline: bool) -> Table:
    groups: dict[object, list[Launch]] = {}
    for position, launch in enumerate(launches):
        groups.setdefault(position if timeline else launch.name, []).append(launch)
    rows = table("kernel", ">start" if timeline else ">calls", ">time", ">share", ">gaps before")
    whole = span(launches)
    for group in groups.values():
        time = sum(launch.duration for launch in group)
        rows.add_row(
            safe(_short_name(group[0].name)),
            duration(group[0].start) if timeline else str(len(group)),
            duration(time),
            f"{time / whole:.1%}" if whole else "",
            duration(sum(launch.gap for launch in group)),
        )
    return rows
