"""The rows of the Agents View."""

import os
import time
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

from rich.text import Text

from whorl.frontends.tui import drawing
from whorl.frontends.tui.rows import Row

Facts = dict[str, Any]

_MARKS = {
    "running": ("●", drawing.GOOD),
    "idle": ("○", drawing.ACCENT),
    "inactive": ("·", drawing.QUIET),
    "finished": ("✓", drawing.QUIET),
}


class Target(NamedTuple):
    session: Facts
    relative: Facts | None = None


def rows(sessions: list[Facts], families: dict[str, list[Facts]], here: tuple[str, str | None]) -> list[Row]:
    """`families` has every sub-agent of the sessions that have been unfolded."""
    found = []
    for state in ("running", "idle", "inactive"):
        if group := sorted(
            (each for each in sessions if each["state"] == state), key=lambda each: -each["updated"]
        ):
            heading = drawing.words((state.title(), "bold"), (f" {len(group):,}", drawing.QUIET))
            found += [Row(None, lambda _: Text()), Row(None, lambda _, text=heading: text)]  # type: ignore[misc]
        for session in group:
            relatives = {each["id"]: each for each in (*families.get(session["id"], ()), *session["agents"])}
            hidden = session["subagents"] - len(relatives)
            found.append(Row(session["id"], partial(_session, session, hidden, here), Target(session)))
            if relatives:
                children: dict[str, list[Facts]] = {}
                for each in relatives.values():
                    children.setdefault(each["parent"], []).append(each)
                found += _family(session, children, session["id"], "", here)
    return found


def _family(
    session: Facts, children: dict[str, list[Facts]], parent: str, indent: str, here: object
) -> Iterator[Row]:
    for each in (own := children.pop(parent, [])):
        is_last = each is own[-1]
        draw = partial(
            _relative, each, indent + ("└ " if is_last else "├ "), here == (session["id"], each["id"])
        )
        yield Row(each["id"], draw, Target(session, each))
        yield from _family(session, children, each["id"], indent + ("  " if is_last else "│ "), here)


def _session(session: Facts, hidden: int, here: object, width: int) -> Text:
    has_problem = session["problem"] and session.get("cause") != "interrupted"
    mark = ("!", drawing.BAD) if has_problem else _MARKS[session["state"]]
    resting = session["problem"] or " · ".join(
        (os.path.basename(session["cwd"]), drawing.span(time.time() - session["updated"]) + " ago")
    )
    name = f"[+{hidden:,}] " * (hidden > 0) + (session["name"] or session["title"] or session["id"])
    doing = session["activity"] or session.get("match") or resting
    return _line(
        drawing.words((f"{mark[0]} ", mark[1])),
        name,
        here == (session["id"], None),
        doing,
        session["tokens"]["total"],
        session["cost"],
        width,
    )


def _relative(relative: Facts, indent: str, is_here: bool, width: int) -> Text:
    mark, colour = _MARKS.get(relative["status"], ("✗", drawing.BAD))
    start, doing = (
        drawing.words((indent, drawing.QUIET), (f"{mark} ", colour)),
        relative["activity"] or relative["status"],
    )
    return _line(start, relative["name"], is_here, doing, relative["tokens"], relative["cost"], width)


def _line(
    start: Text, name: str, is_here: bool, doing: str, tokens: int, cost: float | None, width: int
) -> Text:
    left = start + drawing.words((name, "underline" if is_here else ""))
    left.truncate(min(44, width * 2 // 5), overflow="ellipsis", pad=True)
    spent = drawing.words((f"{drawing.amount(tokens):>5} {drawing.dollars(cost):>7}", drawing.QUIET))
    return drawing.spread(left + drawing.words((f"  {doing}", drawing.QUIET)), spent, width)
