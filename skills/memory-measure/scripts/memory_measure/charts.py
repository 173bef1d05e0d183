"""Markup that escapes by default, and the page's charts as inline SVG."""

from __future__ import annotations

import html
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import date
from itertools import groupby
from typing import NamedTuple

VOID_ELEMENTS = ("meta", "input")
# The weekly charts, in SVG units. The margins hold the axes' labels.
WIDTH, LEFT_MARGIN, TOP_MARGIN, BOTTOM_MARGIN = 500, 44, 10, 24
TALL_HEIGHT, BAR_HEIGHT = 220, 130
MAX_DATES = 6  # under a chart; more would overlap
MAX_BAR_WIDTH = 40.0


class Html(str):
    """Markup that `tag` has made. Any other string is text."""


class Point(NamedTuple):
    x: float
    y: float


def tag(selector: str, /, *children: str, **attributes: object) -> Html:
    """An element, named with its classes as `p.note.small`. In an attribute's name, `_` stands for `-`."""
    name, *classes = filter(None, selector.split("."))
    if classes:
        attributes = {"class": " ".join(classes), **attributes}
    opening = f"<{name}{''.join(_attribute(key, value) for key, value in attributes.items())}>"
    if name in VOID_ELEMENTS:
        return Html(opening)
    inner = "".join(child if isinstance(child, Html) else html.escape(child) for child in children)
    return Html(f"{opening}{inner}</{name}>")


def _attribute(name: str, value: object) -> str:
    text = f"{value:.1f}" if isinstance(value, float) else str(value)
    return f' {name.replace("_", "-")}="{html.escape(text)}"'


def short_date(moment: str) -> str:
    day = date.fromisoformat(moment[:10])
    return f"{day.day} {day:%b}"


def compact(number: float) -> str:
    for size, suffix in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if number >= size:
            return f"{number / size:.1f}".removesuffix(".0") + suffix
    return f"{number:.1f}".removesuffix(".0")


@dataclass(frozen=True)
class Plot:
    """One value a week, and where each falls in a chart of some height."""

    starts: Sequence[str]
    values: Sequence[float | None]
    show: Callable[[float], str]
    height: int

    @property
    def floor(self) -> int:
        return self.height - BOTTOM_MARGIN

    @property
    def step(self) -> float:
        return (WIDTH - LEFT_MARGIN) / len(self.values)

    @property
    def top(self) -> float:
        """The top of the axis, whose half is a round number too."""
        largest = max(value or 0 for value in self.values)
        unit = 10.0 ** math.floor(math.log10(largest or 1))
        return next(factor * unit for factor in (1, 2, 3, 4, 6, 8, 10) if factor * unit >= largest)

    def place(self, week: int, value: float) -> Point:
        return Point(LEFT_MARGIN + (week + 0.5) * self.step, self.floor - value / self.top * (self.floor - TOP_MARGIN))

    def bar(self, selector: str, top: Point, *hint: Html) -> Html:
        width = min(self.step * 0.66, MAX_BAR_WIDTH)
        return tag(selector, *hint, x=top.x - width / 2, y=top.y, width=width, height=self.floor - top.y, rx=2)

    def marks(self) -> list[tuple[Point, Html]]:
        """Each week that has a value, with the hint that pointing at it shows."""
        return [
            (self.place(week, value), tag("title", f"From {short_date(self.starts[week])}: {self.show(value)}"))
            for week, value in enumerate(self.values)
            if value is not None
        ]

    def chart(self, label: str, shapes: Sequence[Html]) -> Html:
        axes = []
        for value in (0, self.top / 2, self.top):
            y = self.place(0, value).y
            axes.append(tag("line.rule", x1=LEFT_MARGIN, x2=WIDTH, y1=y, y2=y))
            axes.append(tag("text", self.show(value), x=LEFT_MARGIN - 8, y=y + 4, text_anchor="end"))
        for week in range(0, len(self.starts), math.ceil(len(self.starts) / MAX_DATES)):
            x = self.place(week, 0).x
            axes.append(tag("text", short_date(self.starts[week]), x=x, y=self.height - 4, text_anchor="middle"))
        return tag("svg.chart", *axes, *shapes, viewBox=f"0 0 {WIDTH} {self.height}", role="img", aria_label=label)


def weekly_sessions(starts: Sequence[str], totals: Sequence[int], parts: Sequence[int], past: int, label: str) -> Html:
    """Each week's sessions, with a part of them marked. The first `past` weeks are shaded as before the memory."""
    if not any(totals):
        return tag("p.empty", "No data yet.")
    plot = Plot(starts, totals, compact, TALL_HEIGHT)
    shapes = []
    if past:
        shapes.append(tag("rect.past", x=LEFT_MARGIN, y=0, width=past * plot.step, height=plot.floor))
    for week, (total, part) in enumerate(zip(totals, parts)):
        hint = tag("title", f"From {short_date(starts[week])}: {part:,} of {total:,}")
        whole = plot.bar("rect.whole", plot.place(week, total))
        marked = plot.bar("rect.bar", plot.place(week, part))
        shapes.append(tag("g.week", hint, whole, marked))
    return plot.chart(label, shapes)


def weekly_amounts(starts: Sequence[str], amounts: Sequence[float], label: str) -> Html:
    if not any(amounts):
        return tag("p.empty", "No data yet.")
    plot = Plot(starts, amounts, compact, BAR_HEIGHT)
    return plot.chart(label, [plot.bar("rect.bar", point, hint) for point, hint in plot.marks()])


def sparkline(values: Sequence[float | None], label: str) -> Html:
    """Scaled from zero, so that a small change looks small."""
    known = [value for value in values if value is not None]
    if len(known) < 2:
        return tag("div.spark")
    step, top = 232 / (len(values) - 1), max(known) or 1

    def place(week: int, value: float | None) -> Point | None:
        return None if value is None else Point(4 + week * step, 40 - 35 * value / top)

    shapes = _curve([place(week, value) for week, value in enumerate(values)], 44)
    return tag("svg.spark", *shapes, viewBox="0 0 240 44", preserveAspectRatio="none", role="img", aria_label=label)


def _curve(points: Sequence[Point | None], floor: float) -> list[Html]:
    """A line with the area under it, broken where a week has no data."""
    shapes = []
    for _, group in groupby(points, lambda point: point is None):
        run = [point for point in group if point]
        if len(run) == 1:  # a path needs two points to show as a dot
            run.append(run[0])
        if run:
            line = "M" + "L".join(f"{point.x:.1f} {point.y:.1f}" for point in run)
            shapes += [tag("path.area", d=f"{line}V{floor}H{run[0].x:.1f}Z"), tag("path.line", d=line)]
    return shapes


def interval(low: float, middle: float, high: float, reach: float, label: str) -> Html:
    """A difference and its interval, about a line at zero, on an axis from -reach to reach. Less is better."""
    left, centre, right = (70 + 64 * value / reach for value in (low, middle, high))
    shapes = (
        tag("line.zero", x1=70, x2=70, y1=0, y2=30),
        tag("line.span", x1=left, x2=right, y1=15, y2=15),
        tag("circle", cx=centre, cy=15, r=4),
    )
    selector = "svg.interval"
    if high < 0:
        selector += ".better"
    elif low > 0:
        selector += ".worse"
    return tag(selector, *shapes, viewBox="0 0 140 30", role="img", aria_label=label)


def meter(part: float) -> Html:
    bar = tag("rect.bar", width=100.0 * part, height=6, rx=3)
    return tag("svg.meter", bar, viewBox="0 0 100 6", aria_hidden="true")
