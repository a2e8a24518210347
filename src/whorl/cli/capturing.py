"""`whorl eval capture`."""

import argparse
import asyncio
import os
import sys
from pathlib import Path

import msgspec

from whorl.cli.arguments import Parser, path, positive
from whorl.core.errors import UsageError
from whorl.core.home import Home, project_root
from whorl.core.text import count, encodable, escaped_controls
from whorl.lab.capture.collection import DEFAULT_FOLDER, Report, capture_new_runs, capture_run
from whorl.lab.capture.runs import gated_runs
from whorl.server.host import session_logs


def run(words: list[str], home: Home) -> int:
    description = "Turn a session's gated runs into tasks for `whorl eval`, and print their folders."
    parser = Parser(prog="whorl eval capture", description=description)
    flag = parser.add_argument
    flag("session", nargs="?", help="its id, the start of its id, its name, or the path of its log")
    flag("--all", action="store_true", help="every finished gated run of this project that is new")
    flag("--run", type=positive, metavar="N", help="only the session's Nth gated run")
    out_help = f"the folder of tasks; by default the project's {DEFAULT_FOLDER}"
    flag("--out", type=path, metavar="DIR", help=out_help)
    flag("--name", help="for the task's folder")
    flag("--anyway", action="store_true", help="keep a task whose grader fails its trial")
    flag("--session-dir", type=path, metavar="DIR", help="look for sessions here")
    flag("--json", action="store_true")
    options = parser.parse(words)
    if options.all == (options.session is not None):
        parser.error("Give a session, or --all")
    if options.all and (options.run or options.name is not None or options.anyway):
        parser.error("--run, --name and --anyway need one session")
    reports = asyncio.run(_capture(options, home))
    if options.json:
        print(msgspec.json.format(msgspec.json.encode(reports)).decode())
    else:
        print(
            *(f"{escaped_controls(report.folder)}\n" for report in reports if report.folder), sep="", end=""
        )
    if options.all:
        print(f"Captured {count(sum(report.is_new for report in reports), 'new task')}.", file=sys.stderr)
    return 0 if options.all or any(report.folder for report in reports) else 1


async def _capture(options: argparse.Namespace, home: Home) -> list[Report]:
    sessions = Path(os.path.abspath(options.session_dir or home.sessions))
    if options.session_dir and not sessions.is_dir():
        raise UsageError(f"{encodable(options.session_dir)} is not a directory.")
    if options.all:
        project = project_root(Path.cwd())
        return await capture_new_runs(home, project, Path(options.out or project / DEFAULT_FOLDER), sessions)
    log = session_logs.find(sessions, options.session, Path.cwd())
    runs = gated_runs(log)
    has = f"The session {log.stem} has {count(len(runs), 'gated run')}"
    if not runs:
        raise UsageError(f"The session {log.stem} has no gated run. Start one with --autonomous-gate CMD.")
    if options.run and options.run > len(runs):
        raise UsageError(f"{has}, so there is no run {options.run}.")
    if options.name is not None and len(runs) > 1 and not options.run:
        raise UsageError(f"{has}. Choose the one to name with --run N.")
    tasks = Path(options.out or project_root(runs[0].cwd) / DEFAULT_FOLDER)
    reports = []
    for gated in [runs[options.run - 1]] if options.run else runs:
        report = await capture_run(gated, home, tasks, options.name, options.anyway)
        reports.append(report)
        print(escaped_controls(report.text()), file=sys.stderr)
    return reports
