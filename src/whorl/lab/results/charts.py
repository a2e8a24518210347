"""The report's charts, as SVG that takes its colours from the page."""

import io
import statistics
from collections.abc import Callable

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from whorl.lab.results import stats
from whorl.lab.results.row import Row

_INK, _LINE, _OTHER = "#010203", "#3b7dd8", "#d9822b"
_STEPS, _MOST_DRAWN = 120, 60
_UNITS = {"tokens": "Tokens a rollout", "cost": "Dollars a rollout", "seconds": "Seconds a rollout"}
_STYLE = {
    **dict.fromkeys(
        ("text.color", "axes.labelcolor", "axes.edgecolor", "xtick.color", "ytick.color", "grid.color"), _INK
    ),
    "svg.fonttype": "none",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.alpha": 0.12,
    "legend.frameon": False,
}


def all_of(rows: list[Row]) -> dict[str, str]:
    """By title. A chart with nothing to show is left out."""
    charts = {}
    for unit in _UNITS:
        ends = [getattr(each.curve[-1], unit) for each in rows if each.curve]
        if ends and None not in ends and max(ends):
            charts[f"Score against {unit.replace('seconds', 'time')}"] = _svg(
                unit, _scores, rows, unit, max(ends)
            )
    charts["Growth of the agent tree"] = _svg("growth", _agents, rows, True)
    charts["Agents at work at once"] = _svg("concurrency", _agents, rows, False)
    return charts


def _svg(name: str, draw: Callable[..., None], *data: object) -> str:
    with rc_context(_STYLE | {"svg.hashsalt": name}):  # type: ignore[arg-type]
        figure = Figure(figsize=(4.2, 2.8), layout="constrained")
        draw(figure.subplots(), *data)
        figure.savefig(
            text := io.StringIO(),
            format="svg",
            transparent=True,
            metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")),
        )
    return "<svg" + text.getvalue().partition("<svg")[2].replace(_INK, "currentColor")


def _scores(axes: Axes, rows: list[Row], unit: str, most: float) -> None:
    grid = [most * 1.03 * step / _STEPS for step in range(_STEPS + 1)]
    for row in rows[:: max(1, len(rows) // _MOST_DRAWN)]:
        points = [(0, 0.0), *((getattr(each, unit), each.score) for each in row.curve)]
        axes.step(
            *zip(*points, strict=True),
            where="post",
            color=_LINE,
            alpha=0.18,
            linewidth=0.8,
            marker="o",
            markevery=[-1],
            markersize=3,
        )
    mean = [statistics.fmean(stats.means_at(rows, unit, amount).values()) for amount in grid]
    axes.step(grid, mean, where="post", color=_LINE, linewidth=2.2)
    axes.set(xlabel=_UNITS[unit], ylabel="Score", xlim=(0, grid[-1]))
    axes.set_ylim(min(axes.get_ylim()[0], -0.03), max(axes.get_ylim()[1], 1.03))
    axes.xaxis.set_major_locator(MaxNLocator(5))
    if unit == "tokens":
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))


def _agents(axes: Axes, rows: list[Row], is_growth: bool) -> None:
    """The root counts as one."""
    most = max(max(each.seconds.get("wall", 0) for each in rows), 0.001)
    for row in sorted(rows, key=lambda each: -each.subagents)[:_MOST_DRAWN]:
        steps = (
            [(born, number) for number, born in enumerate(row.births, 1)]
            if is_growth
            else stats.concurrency(row.agents)
        )
        steps = [
            (0, 0),
            *steps,
            (
                max([row.seconds.get("wall", 0), *(moment for moment, _ in steps)]),
                steps[-1][1] if steps else 0,
            ),
        ]
        axes.step(
            [x for x, _ in steps],
            [1 + y for _, y in steps],
            where="post",
            color=_OTHER,
            alpha=0.6,
            linewidth=1.2,
        )
    axes.set(
        xlabel="Seconds", ylabel="Agents so far" if is_growth else "Agents at work", xlim=(0, most * 1.03)
    )
    axes.set_ylim(0, max(axes.get_ylim()[1], 2))
    axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))
