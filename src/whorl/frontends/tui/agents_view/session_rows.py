"""The rows of the Agents View."""

import os
import time
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from rich.text import Text

from whorl.core.stubs import Json
from whorl.core.text import short_duration
from whorl.frontends.tui import drawing
from whorl.frontends.tui.drawing import ACCENT, BAD, GOOD, QUIET, quiet, spread, styled
from whorl.frontends.tui.rows import Row

_MARKS = {
    "running": ("● ", GOOD),
    "finished": ("✓ ", QUIET),
}
_STATUS_MARKS = {
    "working": ("● ", GOOD),
    "waiting": ("? ", f"bold {ACCENT}"),
    "passed": ("✓ ", GOOD),
    "finished": ("○ ", QUIET),
    "failed": ("✗ ", BAD),
    "stopped": ("■ ", QUIET),
}
_NEEDS_USER = "needs you"


class Target(NamedTuple):
    """The session that a row stands for, or a sub-agent of it."""

    session: Json
    subagent: Json | None = None


def rows(sessions: list[Json], unfolded: dict[str, list[Json]], here: tuple[str, str | None]) -> list[Row]:
    """Return the sessions that need the user and then the rest by state, each above its sub-agents.

    `unfolded` has every sub-agent of some sessions. `here` is the session and sub-agent to underline.
    """
    found = []
    for name in (_NEEDS_USER, "running", "idle", "inactive"):
        group = [session for session in sessions if _group_of(session) == name]
        if group:
            title = styled((name.capitalize(), "bold"), (f" {len(group):,}", QUIET))
            found += [_heading(Text()), _heading(title)]
        for session in sorted(
            group, key=lambda session: (session["status"] != "waiting", -session["updated"])
        ):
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


def _group_of(session: Json) -> str:
    return _NEEDS_USER if session["needs_user"] else str(session["state"])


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
    mark, style = _STATUS_MARKS[session["status"]]
    name = session["name"] or session["title"] or session["id"]
    if hidden > 0:
        name = f"[+{hidden:,}] {name}"
    age = short_duration(time.time() - session["updated"])
    last_used = f"{os.path.basename(session['cwd'])} · {age} ago"
    if session.get("awaits_review"):
        last_used = f"to review · {last_used}"
    doing = session.get("match") or session["question"] or session["activity"] or session["problem"]
    left = styled((mark, style), (name, "underline" if is_here else ""))
    status = styled((f"{session['worktree_ending'] or session['status']:9} ", style))
    doing = quiet(" ".join((doing or last_used).split()))
    return _columns(left, status + doing, session["tokens"]["total"], session["cost"], width)


def _draw_subagent(agent: Json, indent: str, is_here: bool, width: int) -> Text:
    mark = _MARKS.get(agent["status"], ("✗ ", BAD))
    left = styled((indent, QUIET), mark, (agent["name"], "underline" if is_here else ""))
    return _columns(left, quiet(agent["activity"] or agent["status"]), agent["tokens"], agent["cost"], width)


def _columns(name: Text, doing: Text, tokens: int, cost: float | None, width: int) -> Text:
    name.truncate(min(44, width // 3), overflow="ellipsis", pad=True)
    spent = quiet(f"{drawing.short_number(tokens):>5} {drawing.dollars(cost):>7}")
    return spread(name + quiet("  ") + doing, spent, width)
