"""`popkit bench`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click
from rich.console import Console
from rich.text import Text

from popkit.harness.results import CaseResult, Run
from popkit.harness.runs import Interrupted
from popkit.harness.scoring import combine, within_noise
from popkit.tools import api, render
from popkit.tools.cli import EXIT_FAILED
from popkit.tools.options import FILE, board_options, case_options, json_option, timeout_option
from popkit.tools.output import console, duration, progress, safe, table, write_json


@dataclass(frozen=True)
class Ratio:
    """The first run's time over another's: above 1, the other is faster."""

    speedup: float
    within_noise: bool


def _read_settings(
    ctx: click.Context, param: click.Parameter, values: Sequence[str]
) -> dict[str, list[str]]:
    settings = {}
    for value in values:
        name, _, listed = value.partition("=")
        choices = [choice.strip() for choice in listed.split(",")]
        if not name.isidentifier() or not all(choices) or name in settings:
            raise click.BadParameter(f"{value!r}: write NAME=a,b,c, once for each name")
        settings[name] = choices
    return settings


@click.command()
@click.argument("files", metavar="FILE...", type=FILE, nargs=-1, required=True)
@board_options
@case_options
@click.option("--baseline", is_flag=True, help="Compare with the board's baseline.")
@click.option("--ranked", is_flag=True, help="The board's exact protocol; takes minutes.")
@click.option(
    "--secret",
    metavar="N",
    type=click.IntRange(0, 2**31 - 1),
    help="The secret seed; --ranked draws one otherwise.",
)
@click.option(
    "--set",
    "settings",
    metavar="NAME=a,b,c",
    multiple=True,
    callback=_read_settings,
    help="Time a variant for each value of a constant. Repeatable.",
)
@timeout_option
@json_option
def command(files: Sequence[Path], json_path: str | None, **options: Any) -> None:
    """Time each FILE on the board's benchmarks, and give its score.

    Uses the board's inputs, flush and events, with fewer repeats. Several files take turns on the
    card, and are compared with the first.
    """
    board = api.common_board(files, options["leaderboard"], options["problem"])
    try:
        with progress() as show:
            runs = api.bench(*files, progress=show, **options)
    except Interrupted as interrupt:
        _report(interrupt.runs, board.ranking_by, json_path)
        raise
    _report(runs, board.ranking_by, json_path)
    if not all(run.passed for run in runs):
        raise SystemExit(EXIT_FAILED)


def _report(runs: Sequence[Run], ranking_by: str, json_path: str | None) -> None:
    _print(console(json_path), runs, ranking_by)
    comparisons = [
        {
            "overall": _ratio(runs[0].cases, run.cases, ranking_by),
            "cases": [_ratio([a], [b]) for a, b in zip(runs[0].cases, run.cases, strict=True)],
        }
        for run in runs[1:]
    ]
    write_json(json_path, {"runs": runs, "comparisons": comparisons})


def _ratio(
    base: Sequence[CaseResult], other: Sequence[CaseResult], ranking_by: str = "geom"
) -> Ratio | None:
    first, second = ([case.stats for case in cases if case.stats] for cases in (base, other))
    if not len(first) == len(second) == len(base):
        return None
    if ranking_by == "last":
        first, second = first[-1:], second[-1:]
    times = [combine(ranking_by, [stats.mean for stats in side]) for side in (first, second)]
    return Ratio(times[0] / times[1], within_noise(first, second))


def _ratio_cell(ratio: Ratio | None) -> Text:
    if ratio is None:
        return safe("")
    if ratio.within_noise:
        return safe(f"{ratio.speedup:.2f}× (noise)", "dim")
    return safe(f"{ratio.speedup:.2f}×", "green" if ratio.speedup > 1 else "red")


def _time_cell(case: CaseResult) -> Text:
    return safe(duration(case.stats.mean)) if case.stats else render.status_cell(case)


def _floor_cell(cases: Sequence[CaseResult]) -> str:
    distances = [case.stats.mean / case.floor for case in cases if case.stats and case.floor]
    return f"{min(distances):,.{int(min(distances) < 100)}f}×" if distances else ""


def _single_table(run: Run) -> render.CaseTable:
    headers = (">mean", ">±", ">runs", ">÷ floor", ">extra", ">gate")
    rows = render.CaseTable([case.spec for case in run.cases], *headers)
    for case in run.cases:
        cells: list[Text | str] = [_time_cell(case)]
        if stats := case.stats:
            extra = "" if case.extra_bytes is None else f"{case.extra_bytes / 2**20:,.0f} MiB"
            cells += [f"{stats.err / stats.mean:.1%}", str(stats.runs)]
            cells += [_floor_cell([case]), extra, render.margin_cell(case, named=False)]
        rows.add(render.case_number(case, "bench"), case.spec, *cells)
    return rows


def _comparison_table(first: Run, others: dict[int, Run]) -> render.CaseTable:
    runs = [first, *others.values()]
    headers = [header for number in others for header in (f">[{number}]", ">speed-up")]
    rows = render.CaseTable([c.spec for c in first.cases], ">[1]", *headers, ">best ÷ floor")
    for base, *rest in zip(*(run.cases for run in runs), strict=True):
        cells = [cell for c in rest for cell in (_time_cell(c), _ratio_cell(_ratio([base], [c])))]
        number = render.case_number(base, "bench")
        rows.add(number, base.spec, _time_cell(base), *cells, _floor_cell([base, *rest]))
    return rows


def _overall(run: Run, ranking_by: str) -> Text:
    if not run.passed:
        return safe("none", "bold red")
    if run.score is not None:
        return safe(duration(run.score), "bold")
    means = [case.stats.mean for case in run.cases if case.stats]
    return safe(f"{duration(combine(ranking_by, means))} (these cases only)")


def _print(out: Console, runs: Sequence[Run], ranking_by: str) -> None:
    first, several = runs[0], len(runs) > 1
    secret = "" if first.secret is None else f", secret {first.secret}"
    heading = f"{first.board}; {render.machine_name(first.machine)}; {first.protocol} protocol"
    out.print(safe(heading + secret, "bold"))
    # A table holds as many runs as fit the terminal, each beside the first.
    others, size = list(enumerate(runs[1:], 2)), max(1, (out.width - 56) // 24)
    for start in range(0, len(others), size):
        out.print(_comparison_table(first, dict(others[start : start + size])).table)
    if not several and not first.failure:
        out.print(_single_table(first).table)
    for run in runs:
        render.print_remarks(out, run, named=several)
    scores = table("", "file", f">score ({ranking_by})", ">speed-up" * several, ">import")
    for number, run in enumerate(runs, 1):
        ratio = None if run is first else _ratio(first.cases, run.cases, ranking_by)
        cells = (safe(render.label(run)), _overall(run, ranking_by), _ratio_cell(ratio))
        imported = "" if run.import_seconds is None else f"{run.import_seconds:.1f} s"
        scores.add_row(safe(f"[{number}]" * several), *cells, imported)
    out.print(scores)
