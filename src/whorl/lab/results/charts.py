"""The report's charts, as SVG that takes its colours from the page."""

import io
import statistics
from collections.abc import Callable, Sequence
from typing import Any

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from whorl.lab.results import stats
from whorl.lab.results.row import Row

_INK = "#010203"  # stands for the page's own text colour
_BLUE = "#3b7dd8"
_ORANGE = "#d9822b"
_STEPS = 120
_MOST_DRAWN = 60
_MARGIN = 1.03
_INKED = ("text.color", "axes.labelcolor", "axes.edgecolor", "xtick.color", "ytick.color", "grid.color")
_UNITS = {"tokens": "Tokens a rollout", "cost": "Dollars a rollout", "seconds": "Seconds a rollout"}
_STYLE = dict.fromkeys(_INKED, _INK) | {
    "svg.fonttype": "none",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.alpha": 0.12,
    "legend.frameon": False,
}


def draw_all(rows: list[Row]) -> dict[str, str]:
    """Return the charts by title. One with nothing to show is left out."""
    charts = {}
    for unit in _UNITS:
        ends = [getattr(row.curve[-1], unit) for row in rows if row.curve]
        if ends and None not in ends and max(ends):
            title = f"Score against {unit.replace('seconds', 'time')}"
            charts[title] = _svg(unit, _draw_scores, rows, unit, max(ends))
    charts["Growth of the agent tree"] = _svg("growth", _draw_agents, rows, True)
    charts["Agents at work at once"] = _svg("concurrency", _draw_agents, rows, False)
    return charts


def _svg(name: str, draw: Callable[..., None], *data: object) -> str:
    text = io.StringIO()
    no_metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
    with rc_context(_STYLE | {"svg.hashsalt": name}):  # type: ignore[arg-type]
        figure = Figure(figsize=(4.2, 2.8), layout="constrained")
        draw(figure.subplots(), *data)
        figure.savefig(text, format="svg", transparent=True, metadata=no_metadata)
    return "<svg" + text.getvalue().partition("<svg")[2].replace(_INK, "currentColor")


def _draw_steps(axes: Axes, points: Sequence[tuple[float, float]], color: str, **style: Any) -> None:
    axes.step(*zip(*points, strict=True), where="post", color=color, **style)


def _draw_scores(axes: Axes, rows: list[Row], unit: str, most: float) -> None:
    for row in rows[:: max(1, len(rows) // _MOST_DRAWN)]:
        points = [(0, 0.0), *((getattr(point, unit), point.score) for point in row.curve)]
        _draw_steps(axes, points, _BLUE, alpha=0.18, linewidth=0.8, marker="o", markevery=[-1], markersize=3)
    amounts = [most * _MARGIN * step / _STEPS for step in range(_STEPS + 1)]
    mean = [(amount, statistics.fmean(stats.means_at(rows, unit, amount).values())) for amount in amounts]
    _draw_steps(axes, mean, _BLUE, linewidth=2.2)
    axes.set(xlabel=_UNITS[unit], ylabel="Score", xlim=(0, amounts[-1]))
    axes.set_ylim(min(axes.get_ylim()[0], -0.03), max(axes.get_ylim()[1], 1.03))
    axes.xaxis.set_major_locator(MaxNLocator(5))
    if unit == "tokens":
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))


def _draw_agents(axes: Axes, rows: list[Row], is_growth: bool) -> None:
    """Draw how many agents have been spawned so far, or else how many are at work. The root counts as one."""
    for row in sorted(rows, key=lambda row: -row.subagents)[:_MOST_DRAWN]:
        spawned = [(moment, number) for number, moment in enumerate(row.births, 1)]
        subagents = [(0, 0), *(spawned if is_growth else stats.concurrency(row.agents))]
        points = [(moment, 1 + number) for moment, number in subagents]
        last_moment, last_number = points[-1]
        points.append((max(row.seconds.get("wall", 0), last_moment), last_number))
        _draw_steps(axes, points, _ORANGE, alpha=0.6, linewidth=1.2)
    longest = max(0.001, *(row.seconds.get("wall", 0) for row in rows))
    label = "Agents so far" if is_growth else "Agents at work"
    axes.set(xlabel="Seconds", ylabel=label, xlim=(0, longest * _MARGIN))
    axes.set_ylim(0, max(axes.get_ylim()[1], 2))
    axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))
