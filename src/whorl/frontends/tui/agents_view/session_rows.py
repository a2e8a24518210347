"""The rows of the Agents View."""

import os
import time
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from rich.text import Text

from whorl.core.stubs import Json
from whorl.frontends.tui import drawing
from whorl.frontends.tui.drawing import ACCENT, BAD, GOOD, QUIET, quiet, spread, styled
from whorl.frontends.tui.rows import Row

_MARKS = {
    "running": ("● ", GOOD),
    "idle": ("○ ", ACCENT),
    "inactive": ("· ", QUIET),
    "finished": ("✓ ", QUIET),
}


class Target(NamedTuple):
    """The session that a row stands for, or a sub-agent of it."""

    session: Json
    subagent: Json | None = None


def rows(sessions: list[Json], unfolded: dict[str, list[Json]], here: tuple[str, str | None]) -> list[Row]:
    """Return the sessions by state, each above its sub-agents.

    `unfolded` has every sub-agent of some sessions. `here` is the session and sub-agent to underline.
    """
    found = []
    for state in ("running", "idle", "inactive"):
        group = [session for session in sessions if session["state"] == state]
        if group:
            title = styled((state.title(), "bold"), (f" {len(group):,}", QUIET))
            found += [_heading(Text()), _heading(title)]
        for session in sorted(group, key=lambda session: -session["updated"]):
            known = (*unfolded.get(session["id"], ()), *session["agents"])
            subagents = {agent["id"]: agent for agent in known}
            hidden = session["subagents"] - len(subagents)
            draw = partial(_draw_session, session, hidden, here == (session["id"], None))
            found.append(Row(session["id"], draw, Target(session)))
            children: dict[str, list[Json]] = {}
            for agent in subagents.values():
                children.setdefault(agent["parent"], []).append(agent)
            found += _subagent_rows(session, children, session["id"], "", here)
    return found


def _heading(text: Text) -> Row:
    return Row(None, lambda _: text)


def _subagent_rows(
    session: Json, children: dict[str, list[Json]], parent: str, indent: str, here: object
) -> Iterator[Row]:
    siblings = children.pop(parent, [])
    for agent in siblings:
        branch, below = ("└ ", "  ") if agent is siblings[-1] else ("├ ", "│ ")
        draw = partial(_draw_subagent, agent, indent + branch, here == (session["id"], agent["id"]))
        yield Row(agent["id"], draw, Target(session, agent))
        yield from _subagent_rows(session, children, agent["id"], indent + below, here)


def _draw_session(session: Json, hidden: int, is_here: bool, width: int) -> Text:
    has_problem = session["problem"] and session.get("cause") != "interrupted"
    mark = ("! ", BAD) if has_problem else _MARKS[session["state"]]
    name = session["name"] or session["title"] or session["id"]
    if hidden > 0:
        name = f"[+{hidden:,}] {name}"
    age = drawing.short_duration(time.time() - session["updated"])
    last_used = f"{os.path.basename(session['cwd'])} · {age} ago"
    doing = session["activity"] or session.get("match") or session["problem"] or last_used
    left = styled(mark, (name, "underline" if is_here else ""))
    return _columns(left, doing, session["tokens"]["total"], session["cost"], width)


def _draw_subagent(agent: Json, indent: str, is_here: bool, width: int) -> Text:
    mark = _MARKS.get(agent["status"], ("✗ ", BAD))
    left = styled((indent, QUIET), mark, (agent["name"], "underline" if is_here else ""))
    return _columns(left, agent["activity"] or agent["status"], agent["tokens"], agent["cost"], width)


def _columns(name: Text, doing: str, tokens: int, cost: float | None, width: int) -> Text:
    name.truncate(min(44, width * 2 // 5), overflow="ellipsis", pad=True)
    spent = quiet(f"{drawing.short_number(tokens):>5} {drawing.dollars(cost):>7}")
    return spread(name + quiet(f"  {doing}"), spent, width)
