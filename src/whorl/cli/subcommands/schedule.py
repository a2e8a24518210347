"""`whorl schedule`."""

import argparse
import json
import os
import sys
from typing import Any

from whorl.cli import arguments
from whorl.cli.arguments import Parser
from whorl.client import blocking, methods
from whorl.client.session_handle import caller
from whorl.core.clock import Clock
from whorl.core.errors import UsageError, suggest
from whorl.core.home import Home
from whorl.core.text import clip, escaped_controls, table
from whorl.features.schedules import timing
from whorl.features.schedules.stubs import add_schedule, resume_schedule
from whorl.frontends.printing.progress import Progress

_HEADINGS = ("ID", "SESSION", "OWNER", "WHEN", "STATUS", "NEXT", "INSTRUCTION")
_CHANGES = {"cancel": "Cancelled", "pause": "Paused", "resume": "Resumed"}
_NOT_FOR_ADD = (
    "version",
    "print",
    "mode",
    "detach",
    "latest",
    "resume",
    "fork",
    "no_session",
    "context",
    "goal",
    "goal_token_budget",
)


def run(words: list[str], home: Home) -> int:
    if words[:1] == ["add"]:
        return _add(words[1:], home)
    parser = Parser(
        prog="whorl schedule",
        description="Send a session an instruction at set times. See also: whorl schedule add --help",
    )
    parser.add_argument("action", choices=["add", "list", *_CHANGES])
    parser.add_argument("names", nargs="*", default=[], metavar="ID", help="schedules; for list, a session")
    parser.add_argument("--session-dir", metavar="DIR", help="of the sessions kept here")
    parser.add_argument("--json", action="store_true")
    options = parser.parse(words)
    names = [*options.names, *options.literal]
    if options.action == "add":
        parser.error("add must come first")
    if options.action != "list" and not names:
        parser.error(f"{options.action} needs a schedule's id, which `whorl schedule list` shows")
    if options.action == "list" and names:
        asking = caller() | {"session_dir": options.session_dir}
        sessions = [blocking.ask(home, methods.find(asking | {"resume": name})) for name in names]
    else:
        folder = options.session_dir and os.path.realpath(os.path.expanduser(options.session_dir))
        sessions = blocking.ask(home, methods.list_sessions(folder))
    schedules = [schedule for session in sessions for schedule in _schedules(session)]
    if options.action != "list":
        schedules = [_change(options.action, schedule, home) for schedule in _named(schedules, names)]
    if options.json:
        print(json.dumps(schedules, indent=2))
    elif options.action == "list":
        _print_table(schedules)
    else:
        print("\n".join(f"{_CHANGES[options.action]} {schedule['id']}." for schedule in schedules))
    return 0


def _add(words: list[str], home: Home) -> int:
    parser = arguments.build(without=("words", *_NOT_FOR_ADD))
    parser.prog = "whorl schedule add"
    parser.usage = "%(prog)s [options] [SESSION] WHEN INSTRUCTION"
    parser.description = (
        "WHEN is like 'every 5m', 'in 2h', 'at 09:00', 'at 2031-01-31T09:00' or '0 9 * * 1-5'.\n"
        "With no SESSION it starts one in this directory, with the model, limits and other flags below."
    )
    flag = parser.add_argument_group("schedule").add_argument
    flag("--tz", metavar="ZONE", help="such as Europe/Paris; default this machine's")
    flag("--label", metavar="TEXT")
    flag("--steer", action="store_true", help="deliver it at the next request, not at rest")
    flag("--json", action="store_true")
    options = parser.parse(words)
    given = [*options.words, " ".join(options.literal)] if options.literal else options.words
    if len(given) not in (2, 3):
        parser.error("Give [SESSION] WHEN INSTRUCTION, each in its own quotes")
    *session, when, instruction = given
    zone = timing.local_zone(os.environ) if options.tz is None else options.tz
    timing.parse(when, zone, Clock.from_environment(os.environ).now())  # before a session is made for it
    if not instruction.strip():
        raise UsageError("The instruction is empty.")
    opening = _opening(options, session[0] if session else None)
    home.create()
    with blocking.session(home, Progress(sys.stderr).show) as handle:
        blocking.run(handle.open_and_watch(opening, join=bool(session)))
        mode: methods.Mode = "steer" if options.steer else "follow_up"
        made = blocking.run(handle.command(add_schedule(when, instruction, zone, options.label, mode)))
        made |= {"session": handle.id, "log": handle.log}
    if options.json:
        print(json.dumps(made, indent=2))
    else:
        due = timing.show(made["next"], made["zone"])
        held = " It is held, because the session stopped at a limit." if made["status"] == "held" else ""
        print(f"Schedule {made['id']} of session {handle.id} is first due at {due}.{held}")
    return 0


def _opening(options: argparse.Namespace, session: str | None) -> dict[str, Any]:
    chosen = arguments.opening(options)
    if session is None:
        return caller() | chosen | {"cwd": os.path.abspath(os.path.expanduser(options.cwd or "."))}
    if options.cwd or any(value for name, value in chosen.items() if name != "session_dir"):
        raise UsageError("A session that you name keeps its flags. Leave them out, or leave out the session.")
    return caller() | chosen | {"resume": session}


def _schedules(session: dict[str, Any]) -> list[dict[str, Any]]:
    rows = [schedule | {"session": session["id"], "log": session["log"]} for schedule in session["schedules"]]
    for schedule in rows:
        if schedule["status"] == "active" and session["state"] == "inactive":
            schedule["status"] = "held"
        schedule["problem"] = session["problem"]
    return rows


def _named(schedules: list[dict[str, Any]], names: list[str]) -> list[dict[str, Any]]:
    by_id = {schedule["id"]: schedule for schedule in schedules}
    for name in names:
        if name not in by_id:
            hint = suggest(name, by_id) or " `whorl schedule list` shows them."
            raise UsageError(f"There is no schedule {name!r}.{hint}")
    return [by_id[name] for name in dict.fromkeys(names)]


def _change(action: str, schedule: dict[str, Any], home: Home) -> dict[str, Any]:
    opening = caller() | {"resume": schedule["log"]}
    if action != "resume":
        blocking.ask(home, methods.unschedule(opening, schedule["id"], pause=action == "pause"))
        return schedule | {"status": _CHANGES[action].lower(), "next": None}
    with blocking.session(home, Progress(sys.stderr).show) as handle:
        blocking.run(handle.open_and_watch(opening, join=True))
        try:
            return schedule | blocking.run(handle.command(resume_schedule(schedule["id"])))
        except UsageError:
            # Joining starts a parked session, and an overdue schedule may at once have had its only tick.
            left = blocking.ask(home, methods.find(opening))["schedules"]
            if any(other["id"] == schedule["id"] for other in left):
                raise
            return schedule | {"status": "done", "next": None, "problem": None}


def _print_table(schedules: list[dict[str, Any]]) -> None:
    if not schedules:
        print("There are no schedules.")
        return
    for line, schedule in zip(table([_HEADINGS, *map(_row, schedules)]), [None, *schedules], strict=True):
        print(escaped_controls(line))
        if schedule and schedule["problem"] and schedule["status"] != "paused":
            print(escaped_controls(f"  {clip(' '.join(schedule['problem'].split()), 300)}"))


def _row(schedule: dict[str, Any]) -> tuple[str, ...]:
    text = ": ".join(filter(None, (schedule["label"], " ".join(schedule["instruction"].split()))))
    due = timing.show(schedule["next"], schedule["zone"]) if schedule["next"] else ""
    return (*(schedule[name] for name in ("id", "session", "owner", "when", "status")), due, clip(text, 50))
