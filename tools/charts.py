"""SVG plots of times. Built as elements, so that any text in them is escaped."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from xml.etree.ElementTree import Element, SubElement

from popkit.tools.output import duration, printable

# As many as report.css has colours for.
COLOURS = 8


@dataclass(frozen=True)
class Point:
    # The row of a case plot, or the column of a plot over time.
    position: int
    seconds: float
    series: int
    tip: str


def add(parent: Element, tag: str, text: object = None, **attributes: object) -> Element:
    """A child element. `css` stands for the attribute `class`."""
    names = {"css": "class"}
    child = SubElement(
        parent, tag, {names.get(key, key): printable(value) for key, value in attributes.items()}
    )
    child.text = None if text is None else printable(text)
    return child


class _LogScale:
    def __init__(self, values: Sequence[float], start: float, end: float) -> None:
        margin = 1.02 * (max(values) / min(values)) ** 0.06
        self._low, self._high = min(values) / margin, max(values) * margin
        self._start, self._end = start, end

    def __call__(self, value: float) -> float:
        part = math.log(value / self._low) / math.log(self._high / self._low)
        return round(self._start + part * (self._end - self._start), 1)

    def ticks(self) -> list[float]:
        """Powers of ten; finer round values where the range holds too few of those."""
        decades = range(math.floor(math.log10(self._low)), math.ceil(math.log10(self._high)) + 1)
        for steps in ((1,), (1, 2, 5)):
            ticks = [step * 10.0**decade for decade in decades for step in steps]
            ticks = [tick for tick in ticks if self._low <= tick <= self._high]
            if len(ticks) >= 3:
                return ticks
        rough = (self._high - self._low) / 5
        unit = 10.0 ** math.floor(math.log10(rough))
        step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= rough)
        return [i * step for i in range(math.ceil(self._low / step), int(self._high / step) + 1)]


def _tick_label(seconds: float) -> str:
    number, unit = duration(seconds * (1 + 1e-9)).split()
    return f"{float(number):g} {unit}"


def _plot(parent: Element, width: int, height: int, title: str) -> Element:
    plot = add(parent, "svg", viewBox=f"0 0 {width} {height}", role="img")
    plot.set("aria-label", printable(title))
    return plot


def _dot(plot: Element, x: float, y: float, point: Point) -> None:
    dot = add(plot, "circle", cx=x, cy=y, r=4, css=f"s{point.series % COLOURS}")
    add(dot, "title", f"{point.tip}: {duration(point.seconds)}")


def case_plot(
    parent: Element, rows: Sequence[str], points: Sequence[Point], floors: dict[int, float]
) -> None:
    """A row for each case, a dot for each file and a bar at the card's floor."""
    width, pitch = 960, 22
    left = min(480, 16 + 7 * max(map(len, rows)))
    bottom = pitch * len(rows)
    x = _LogScale([p.seconds for p in points] + list(floors.values()), left, width - 24)
    plot = _plot(parent, width, bottom + 24, "Time of each case")
    for tick in x.ticks():
        add(plot, "line", x1=x(tick), x2=x(tick), y1=0, y2=bottom, css="grid")
        add(plot, "text", _tick_label(tick), x=x(tick), y=bottom + 16, css="middle")
    for row, name in enumerate(rows):
        y = pitch * (row + 0.5)
        add(plot, "line", x1=left, x2=width - 24, y1=y, y2=y, css="grid")
        add(plot, "text", name, x=left - 8, y=y + 4, css="end")
        if floor := floors.get(row):
            bar = add(plot, "rect", x=x(floor) - 1, y=y - 7, width=2, height=14, css="floor")
            add(bar, "title", f"floor: {duration(floor)}")
    for point in points:
        _dot(plot, x(point.seconds), pitch * (point.position + 0.5), point)


def time_plot(parent: Element, dates: Sequence[str], points: Sequence[Point], width: int) -> None:
    """A line for each file, through its runs in the order in which they were made."""
    left, right, bottom = 68, width - 12, 130 + width // 12
    y = _LogScale([point.seconds for point in points], bottom, 8)
    columns = sorted({point.position for point in points})
    step = (right - left) / len(columns)
    x = {column: round(left + (i + 0.5) * step, 1) for i, column in enumerate(columns)}
    plot = _plot(parent, width, bottom + 24, "Time of each run")
    for tick in y.ticks():
        add(plot, "line", x1=left, x2=right, y1=y(tick), y2=y(tick), css="grid")
        add(plot, "text", _tick_label(tick), x=left - 6, y=y(tick) + 4, css="end")
    add(plot, "text", dates[columns[0]], x=left, y=bottom + 18)
    if len(columns) > 1:
        add(plot, "text", dates[columns[-1]], x=right, y=bottom + 18, css="end")
    for series in dict.fromkeys(point.series for point in points):
        line = " ".join(f"{x[p.position]},{y(p.seconds)}" for p in points if p.series == series)
        add(plot, "polyline", points=line, css=f"s{series % COLOURS}")
    for point in points:
        _dot(plot, x[point.position], y(point.seconds), point)
