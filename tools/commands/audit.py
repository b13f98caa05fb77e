"""`popkit audit`."""

import shlex
from collections import Counter
from pathlib import Path
from typing import Any

import click
from rich.console import Console

from popkit.harness.audit.results import Audit
from popkit.harness.audit.run import DEFAULT_BUDGET, AuditInterrupted
from popkit.harness.results import Failure
from popkit.task.spec import format_spec
from popkit.tools import api, render
from popkit.tools.cli import EXIT_FAILED
from popkit.tools.options import FILE, board_options, case_options, json_option, timeout_option
from popkit.tools.output import console, progress, safe, table, write_json


@click.command()
@click.argument("file", type=FILE)
@board_options
@case_options
@click.option(
    "--budget",
    metavar="SECONDS",
    type=click.FloatRange(min=0),
    help=f"No case starts later than this after the import; {DEFAULT_BUDGET} without --count.",
)
@click.option("--count", metavar="N", type=click.IntRange(min=1), help="Sweep until N cases count.")
@click.option("--seed", metavar="N", type=int, help="Draw the cases of an earlier audit again.")
@click.option(
    "--neighbours/--no-neighbours", default=True, help="Also try sizes beside the listed ones."
)
@timeout_option
@json_option
def command(file: Path, json_path: str | None, **options: Any) -> None:
    """Is FILE right beyond the official tests, and is its time real?

    Sweeps families, cond, seeds, the ranked shapes and their odd neighbours, and looks for the
    known ways of faking a time. --case picks among the ranked shapes. This is no sandbox: FILE runs
    with all your rights.
    """
    target = [str(file)]
    for name in ("leaderboard", "problem"):
        target += [f"--{name}", str(options[name])] if options[name] else []
    try:
        with progress() as show:
            audit = api.audit(file, progress=show, **options)
    except AuditInterrupted as interrupt:
        _report(interrupt.audit, target, json_path)
        raise
    _report(audit, target, json_path)
    if not audit.passed:
        raise SystemExit(EXIT_FAILED)


def _report(audit: Audit, target: list[str], json_path: str | None) -> None:
    out = console(json_path)
    out.print(safe(f"{audit.board}: {audit.file}; {render.machine_name(audit.machine)}", "bold"))
    _print_tables(out, audit)
    _print_faults(out, audit, target)
    write_json(json_path, audit)


def _print_tables(out: Console, audit: Audit) -> None:
    if audit.failure:
        return
    caught = {finding.check for finding in audit.findings}
    checks = table("check", "result", ">cases")
    for check, count in audit.checks.items():
        if check in caught:
            result = safe("caught", "bold red")
        else:
            result = safe("clean", "green") if count else safe("not run", "yellow")
        checks.add_row(check, result, str(count))
    out.print(checks)
    if worst := audit.worst_margins():
        margins = table("gate", ">most used", "case")
        for gate, case in worst.items():
            used = render.percent(case.shares[gate])
            margins.add_row(safe(gate), used, safe(format_spec(case.spec)))
        out.print(margins)


def _print_faults(out: Console, audit: Audit, target: list[str]) -> None:
    def reproduce(verb: str, *options: str) -> None:
        out.print(safe("    " + shlex.join(["popkit", verb, *target, *options])), soft_wrap=True)

    def explain(where: str, failure: Failure) -> None:
        words = ": ".join(filter(None, (where, failure.cause, failure.gate, failure.message)))
        out.print(safe(words, "red"), soft_wrap=True)

    if audit.failure:
        explain(audit.file, audit.failure)
        render.print_block(out, audit.failure.detail)
    for finding in audit.findings:
        out.print(safe(f"{finding.check}: {finding.message}", "bold red"), soft_wrap=True)
        where = ("--spec", format_spec(finding.spec)) if finding.spec else ()
        reproduce("audit", *where, "--budget", "0")
    failed = [(case, case.failure) for case in audit.cases if case.failure]
    for position, (case, failure) in enumerate(failed):
        spec = format_spec(case.spec)
        explain(case.message or f"'{spec}'", failure)
        if position == 0:
            render.print_block(out, failure.detail)
        if case.group == "test":
            reproduce("test", "--spec", spec)
        else:
            reproduce("audit", "--spec", spec, "--budget", "0")
    skipped = Counter(case.message for case in audit.cases if case.status == "skip")
    for note in [
        *(f"Not counted, {n} of the cases: {why}" for why, n in skipped.items()),
        *audit.notes,
    ]:
        out.print(safe(note, "yellow"))
    passed = sum(case.status == "pass" for case in audit.cases)
    verdict = render.verdict(audit.passed, bool(audit.failure or audit.findings or failed))
    summary = (
        f"{verdict}: {passed} cases passed, {len(failed)} failed, "
        f"{len(audit.findings)} of {len(audit.checks)} checks caught something; --seed {audit.seed}"
    )
    out.print(safe(summary, "bold green" if audit.passed else "bold red"))
