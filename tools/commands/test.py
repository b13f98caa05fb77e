"""`popkit test`."""

from collections import Counter
from pathlib import Path
from typing import Any

import click

from popkit.harness.results import Run
from popkit.harness.runs import Interrupted
from popkit.tools import api, render
from popkit.tools.cli import EXIT_FAILED
from popkit.tools.options import FILE, board_options, case_options, json_option, timeout_option
from popkit.tools.output import console, progress, safe, write_json


@click.command()
@click.argument("file", type=FILE)
@board_options
@case_options
@click.option("--tests-only", is_flag=True, help="Leave out the check of the ranked shapes.")
@click.option("--sanitize", is_flag=True, help="Emulate with ASan, UBSan and shuffled warps.")
@timeout_option
@json_option
def command(file: Path, json_path: str | None, **options: Any) -> None:
    """Check FILE on the board's tests, and then on its ranked shapes.

    Shows the share of each gate used, and names an overwritten input or a reused output, which on
    the platform fail only the ranked run. Without a GPU, smaller cases run under the emulator.
    """
    try:
        with progress() as show:
            run = api.test(file, progress=show, **options)
    except Interrupted as interrupt:
        _report(interrupt.runs[0], json_path)
        raise
    _report(run, json_path)
    if not run.passed:
        raise SystemExit(EXIT_FAILED)


def _report(run: Run, json_path: str | None) -> None:
    out = console(json_path)
    facts = (f"{run.board}: {run.file}", render.machine_name(run.machine), render.import_time(run))
    out.print(safe("; ".join(filter(None, facts)), "bold"))
    if ran := [case for case in run.cases if case.status != "skip"]:
        margins = any(case.shares for case in ran)
        rows = render.CaseTable([c.spec for c in ran], "result", "gate used" if margins else "")
        for case in ran:
            last = render.margin_cell(case) if margins else safe(case.message[:100])
            rows.add(render.case_number(case, "test"), case.spec, render.status_cell(case), last)
        out.print(rows.table)
    gates = dict.fromkeys(gate for case in ran for gate in case.shares)
    if worst := [f"{g} {render.percent(max(c.shares.get(g, 0) for c in ran))}" for g in gates]:
        out.print(safe(f"Most of each gate used: {', '.join(worst)}"))
    render.print_remarks(out, run)
    counts = Counter(case.status for case in run.cases)
    cut = sum(case.status == "pass" and case.cut_from is not None for case in run.cases)
    verdict = render.verdict(run.passed, bool(run.failure or counts["fail"]))
    summary = (
        f"{verdict}: {counts['pass']} passed"
        f"{f' ({cut} cut down)' if cut else ''}, {counts['fail']} failed, {counts['skip']} not run"
    )
    out.print(safe(summary, "bold green" if run.passed else "bold red"))
    write_json(json_path, run)
