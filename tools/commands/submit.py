"""`popkit submit`."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import click
from rich.console import Console

from popkit.task.errors import InputError
from popkit.tools.bundler.targets import staleness
from popkit.tools.cli import EXIT_FAILED
from popkit.tools.findings import print_findings
from popkit.tools.linter.finding import Finding, accepted
from popkit.tools.linter.request import read_upload
from popkit.tools.linter.upload import lint_upload
from popkit.tools.machine import find_popcorn
from popkit.tools.options import FILE, board_options, gpu_option, json_option
from popkit.tools.output import console, duration, safe, table, write_json
from popkit.tools.popcorn import Verdict, run_popcorn


@click.command()
@click.argument("file", type=FILE)
@click.option(
    "--mode",
    type=click.Choice(("test", "benchmark", "leaderboard")),
    default="test",
    show_default=True,
    help="Only 'leaderboard' is ranked.",
)
@board_options
@gpu_option
@json_option
def command(
    file: Path,
    mode: str,
    leaderboard: str | None,
    problem: Path | None,
    gpu: str | None,
    json_path: str | None,
) -> None:
    """Upload FILE through the official `popcorn` command, and exit by the real verdict.

    Nothing is sent if FILE is a stale bundle, fails `popkit lint`, or is for a local board.
    """
    upload, out = read_upload(file, leaderboard, gpu, problem), console(json_path)
    if upload.board and not upload.board.hosted:
        raise InputError(f"the platform does not host '{upload.board.name}'; it runs only locally")
    findings = lint_upload(upload)
    if stale := staleness(file):
        findings.insert(0, Finding("error", "stale", 0, stale, "run `popkit bundle`"))
    print_findings(out, file, findings)
    verdict = Verdict(False, "nothing was sent")
    if sent := accepted(findings):
        if not upload.leaderboard or not upload.gpu:
            raise InputError(f"{file} needs a #!POPCORN header, or --leaderboard and --gpu")
        program = find_popcorn()
        if program is None:
            raise InputError("`popcorn` is not on PATH; install it from gpu-mode/popcorn-cli")
        errors = console("-")
        verdict = run_popcorn(
            program, file, upload.leaderboard, upload.gpu, mode, lambda s: errors.print(safe(s))
        )
    if verdict.result:
        _print_runs(out, verdict.result)
    word, colour = ("PASS", "green") if verdict.passed else ("FAIL", "red")
    out.print(safe(f"{word}: {verdict.reason}", f"bold {colour}"))
    write_json(json_path, {"file": file, "sent": sent, "findings": findings, **vars(verdict)})
    if not verdict.passed:
        raise SystemExit(EXIT_FAILED)


def _print_runs(out: Console, result: dict[str, Any]) -> None:
    title = f"submission {result.get('submission_id', '')}"
    rows = table("run", "seed", "GPU", "result", ">score", title=title)
    for run in result["runs"]:
        score = ""
        with suppress(TypeError, ValueError):  # it may be absent, a number or a string
            score = duration(float(run.get("score")))
        rows.add_row(
            safe(run.get("mode")),
            "secret" if run.get("secret") else "public",
            safe(run.get("runner", "")),
            safe("pass", "green") if run.get("passed") is True else safe("fail", "red"),
            score,
        )
    out.print(rows)
