"""The recorded runs as one HTML page, which holds no script and fetches nothing."""

from collections.abc import Sequence
from importlib.resources import files
from xml.etree.ElementTree import Element, tostring

from popkit.harness.history import Record, find_regressions, series_of
from popkit.task.spec import format_spec
from popkit.tools.charts import COLOURS, Point, add, case_plot, time_plot
from popkit.tools.records import local_time, outcome
from popkit.tools.render import label

OPENING = "<!DOCTYPE html>\n<!-- Written by popkit report. -->\n"
_LISTED_RUNS = 200


def report_page(records: Sequence[Record]) -> str:
    page = Element("html", lang="en")
    head = add(page, "head")
    add(head, "meta", charset="utf-8")
    add(head, "meta", name="viewport", content="width=device-width, initial-scale=1")
    add(head, "title", "popkit report")
    add(head, "style", (files("popkit.tools") / "report.css").read_text(encoding="utf-8"))
    body = add(page, "body")
    add(body, "h1", "popkit report")
    add(body, "p", "Times are for one call, on logarithmic axes. Point at a dot for its run.")
    sections: dict[tuple[str, str], list[Record]] = {}
    for record in records:
        sections.setdefault((record.run.board, record.run.machine.gpu or "CPU"), []).append(record)
    for (board, card), members in sorted(sections.items()):
        add(body, "h2", f"{board} on {card}")
        if timed := [record for record in members if any(c.stats for c in record.run.cases)]:
            _plots(body, timed)
        _run_table(body, members)
    return OPENING + tostring(page, encoding="unicode", method="html") + "\n"


def _plots(body: Element, records: Sequence[Record]) -> None:
    latest = {series_of(record): record for record in records}
    series = {key: number for number, key in enumerate(latest)}
    legend = add(body, "ul", css="legend")
    for key, record in latest.items():
        name = f"{label(record.run)} ({record.run.protocol})"
        add(legend, "li", name, css=f"s{series[key] % COLOURS}")
    scores: list[Point] = []
    by_case: dict[str, list[Point]] = {}
    floors: dict[str, float] = {}
    names: dict[str, str] = {}
    for column, record in enumerate(records):
        run, number = record.run, series[series_of(record)]
        tip = f"{label(run)}, run {record.id}, {local_time(record)}"
        if run.score:
            scores.append(Point(column, run.score, number, tip))
        for case in run.cases:
            if case.stats:
                spec = format_spec(case.spec)
                names[spec] = format_spec({k: v for k, v in case.spec.items() if k != "seed"})
                by_case.setdefault(spec, []).append(Point(column, case.stats.mean, number, tip))
                if case.floor:
                    floors[spec] = case.floor
    add(body, "h3", "Each case")
    add(body, "p", "Each file's latest time." + " A bar marks the card's floor." * bool(floors))
    dots = [
        Point(row, point.seconds, point.series, point.tip)
        for row, points in enumerate(by_case.values())
        for point in {point.series: point for point in points}.values()
    ]
    bars = {row: floors[spec] for row, spec in enumerate(by_case) if spec in floors}
    case_plot(add(body, "div", css="wide"), list(names.values()), dots, bars)
    dates = [local_time(record) for record in records]
    if scores:
        add(body, "h3", "Score over time")
        time_plot(add(body, "div", css="wide"), dates, scores, width=960)
    add(body, "h3", "Each case over time")
    panels = add(body, "div", css="panels")
    for spec, points in by_case.items():
        figure = add(panels, "figure")
        add(figure, "figcaption", names[spec])
        time_plot(figure, dates, points, width=320)


def _run_table(body: Element, records: Sequence[Record]) -> None:
    regressions = find_regressions(records)
    add(body, "h3", "Runs" if len(records) <= _LISTED_RUNS else f"The last {_LISTED_RUNS} runs")
    rows = add(add(body, "div", css="wide"), "table")
    header = add(rows, "tr")
    for name in ("run", "time", "command", "file", "sha256", "torch", "result", "slower cases"):
        add(header, "th", name)
    for record in reversed(records[-_LISTED_RUNS:]):
        run, row = record.run, add(rows, "tr")
        for cell in (record.id, local_time(record), run.command, label(run), run.sha256[:8]):
            add(row, "td", cell)
        add(row, "td", run.machine.torch)
        failure = run.failure or next((case.failure for case in run.cases if case.failure), None)
        if failure:
            add(row, "td", failure.cause, css="bad", title=failure.message)
        else:
            add(row, "td", outcome(run))
        slower = [f"{each.spec}: {each.ratio - 1:+.1%}" for each in regressions.get(record.id, ())]
        add(row, "td", len(slower) or "", css="bad", title="\n".join(slower))
