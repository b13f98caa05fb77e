"""`popkit history`."""

from collections.abc import Sequence
from pathlib import Path

import click
from rich.console import Console

from popkit.harness.history import Record, Regression, find_regressions, history_folder
from popkit.task.errors import InputError
from popkit.tools import render
from popkit.tools.options import json_option, leaderboard_option
from popkit.tools.output import console, duration, safe, table, write_json
from popkit.tools.records import local_time, matching_records, outcome


@click.command()
@click.argument("file", required=False, type=click.Path(dir_okay=False, path_type=Path))
@leaderboard_option
@click.option("--run", "run_id", metavar="ID", help="Show one run, case by case.")
@click.option(
    "--limit",
    metavar="N",
    type=click.IntRange(min=1),
    default=20,
    show_default=True,
    help="How many of the latest runs to list.",
)
@json_option
def command(
    file: Path | None,
    leaderboard: str | None,
    run_id: str | None,
    limit: int,
    json_path: str | None,
) -> None:
    """List the recorded runs, or those of FILE, and show the cases that have become slower.

    A case is compared with its best earlier time from the same path, card and protocol.
    """
    records = matching_records(file, leaderboard)
    regressions = find_regressions(records)
    out = console(json_path)
    if run_id:
        records = [record for record in records if record.id.startswith(run_id)]
        if len(records) != 1:
            raise InputError(f"{len(records)} recorded runs have an id that starts with '{run_id}'")
        _print_run(out, records[0])
    elif records := records[-limit:]:
        _print_list(out, records, regressions)
    else:
        out.print(safe(f"No such runs are recorded in {history_folder()}."))
    regressions = {r.id: regressions[r.id] for r in records if r.id in regressions}
    for key in list(regressions)[-1:]:
        out.print(safe(f"Slower in run {key}:", "bold red"))
        for each in regressions[key]:
            out.print(safe(f"  {each.spec}: {each.ratio - 1:+.1%} against run {each.since}"))
    write_json(json_path, {"records": records, "regressions": regressions})


def _print_list(
    out: Console, records: Sequence[Record], regressions: dict[str, list[Regression]]
) -> None:
    rows = table("run", "time", "command", "board", "file", "card", ">result")
    for record in records:
        run, slower = record.run, regressions.get(record.id)
        cells = (record.id, local_time(record), run.command, run.board, render.label(run))
        card = (run.machine.gpu or "CPU").removeprefix("NVIDIA ")
        result = outcome(run) + (f", slower on {len(slower)}" if slower else "")
        rows.add_row(
            *map(safe, (*cells, card)), safe(result, "red" if slower or not run.passed else "")
        )
    out.print(rows)


def _print_run(out: Console, record: Record) -> None:
    run = record.run
    out.print(
        safe(f"{run.command} {render.label(run)}, {local_time(record)}: {outcome(run)}", "bold")
    )
    machine = f"{render.machine_name(run.machine)}, Python {run.machine.python}"
    out.print(safe(f"{machine}, popkit {record.popkit}; sha256 {run.sha256}"))
    rows = render.CaseTable([case.spec for case in run.cases], "result", ">mean", "gate used")
    for case in run.cases:
        mean = duration(case.stats.mean) if case.stats else ""
        number = render.case_number(case, run.command)
        rows.add(number, case.spec, render.status_cell(case), mean, render.margin_cell(case))
    out.print(rows.table)
    render.print_remarks(out, run)
