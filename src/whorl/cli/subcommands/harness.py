"""`whorl harness`: showing and changing what agents have learned."""

import argparse
import contextlib
import json
import os
import sys
import typing
from pathlib import Path

from whorl.cli.arguments import Parser, positive
from whorl.core.clock import Clock
from whorl.core.errors import UsageError
from whorl.core.home import Home, project_root
from whorl.core.log import session_summary
from whorl.core.log.store import folder_of
from whorl.core.text import escaped_controls
from whorl.features.learning.harness import agent_files, curation, folders, store, user_actions
from whorl.features.learning.harness.records import SCOPES
from whorl.features.learning.harness.store import Harness

_OF_SUBAGENTS = f"agents/*/{store.SESSION_FILE}"
_FOR_CHECK = ("eval", "apply", "exclude", "model", "out")


def _parse(words: list[str]) -> argparse.Namespace:
    parser = Parser(
        prog="whorl harness",
        description="Show and change what agents have learned: globally, in this project and its sessions.",
    )
    actions = [*typing.get_args(user_actions.UserAction), "check"]
    parser.add_argument("action", nargs="?", default="list", choices=actions)
    parser.add_argument("id", nargs="?", help="of an entry, an edit or a refinement; for list, a kind")
    parser.add_argument("--scope", choices=SCOPES, help="look only there")
    parser.add_argument("--session", metavar="ID", help="of the sessions, look only at this one")
    parser.add_argument("--session-dir", metavar="DIR", help="look for sessions here")
    parser.add_argument("--folders", action="store_true", help="list skill folders too")
    parser.add_argument(
        "--unused-days", type=positive, metavar="N", help=f"for curate; default {curation.UNUSED_DAYS}"
    )
    parser.add_argument("--dry-run", action="store_true", help="for curate: only say what it would do")
    parser.add_argument("--json", action="store_true")
    flag = parser.add_argument_group("check, which runs paired rollouts with and without it").add_argument
    flag("--eval", metavar="CONFIG.toml", help="the model, tasks and limits")
    flag(
        "--apply",
        action="store_true",
        help="roll it back if it hurts; if it helps, give it a scope it awaits",
    )
    flag("--exclude", action="append", default=[], metavar="TASK", help="another task that it came from")
    flag("--model", metavar="PROVIDER/ID", help="in place of the file's")
    flag("--out", metavar="DIR", help="for the rollouts; by default in Whorl's home")
    options = parser.parse(words)
    if options.action == "check" and not (options.id and options.eval):
        parser.error("check needs an id, and --eval CONFIG.toml")
    if options.action != "check" and any(getattr(options, name) for name in _FOR_CHECK):
        parser.error(f"--{', --'.join(_FOR_CHECK)} are for check")
    if options.action != "curate" and (options.dry_run or options.unused_days):
        parser.error("--dry-run and --unused-days are for curate")
    return options


def run(words: list[str], home: Home) -> int:
    options = _parse(words)
    home.create()
    sessions = Path(os.path.expanduser(options.session_dir or home.sessions))
    whole = _open(home, sessions.resolve(), options.session)
    in_scope = [ledger for ledger in whole.ledgers if options.scope in (None, ledger.scope)]
    harness = Harness(in_scope, whole.clock)
    if options.action == "check":
        answer = _check(options, harness.refresh(), whole.refresh(), home, sessions)
    elif options.action == "curate" and not options.id:
        answer = user_actions.curate(harness, options.unused_days or curation.UNUSED_DAYS, options.dry_run)
    else:
        places = folders.in_project(Path.cwd()) + folders.outside_project(home.path, os.environ.get("HOME"))
        is_wanted = options.folders or options.action == "show"
        skills = folders.discover(places if is_wanted else (), _warn)
        places = agent_files.in_project(Path.cwd()) + agent_files.outside_project(os.environ.get("HOME"))
        agents = agent_files.discover(places if is_wanted else (), _warn)
        answer = user_actions.perform(
            harness, options.action, options.id, [*skills.values(), *agents.values()], whole
        )
    for problem in harness.problems:
        _warn(problem)
    print(json.dumps(answer.data, indent=2) if options.json else escaped_controls(answer.text))
    return 0


def _check(
    options: argparse.Namespace, searched: Harness, whole: Harness, home: Home, sessions: Path
) -> user_actions.Answer:
    from whorl.cli.experiments import in_lab
    from whorl.lab import config
    from whorl.lab.check import checking, subject

    found = subject.find(searched, whole, options.id)
    study = config.load(Path(options.eval))
    study = study.with_model(options.model) if options.model else study
    out = options.out and Path(options.out)
    return in_lab(
        home, lambda lab: checking.run(lab, study, found, sessions, out, options.exclude, options.apply)
    )


def _open(home: Home, sessions: Path, session: str | None) -> Harness:
    """Return the harness of one session or else all of this project's, with the project's and the global."""
    if session:
        from whorl.server.host import session_logs

        logs = [session_logs.find(sessions, session, Path.cwd())]
        project = project_root(session_summary.directory_of(logs[0]))
    else:
        project = project_root(Path.cwd())
        files = [*sessions.glob(f"*/{store.SESSION_FILE}"), *sessions.glob(f"*/{_OF_SUBAGENTS}")]
        logs = []
        for name in sorted({file.relative_to(sessions).parts[0] for file in files}):
            log = sessions / f"{name}.jsonl"
            with contextlib.suppress(UsageError, OSError):
                if project_root(session_summary.directory_of(log)) == project:
                    logs.append(log)
    roots = list(map(folder_of, logs))
    subagents = [file.parent for root in roots for file in root.glob(_OF_SUBAGENTS)]
    ledgers = [*map(store.session_ledger, roots + subagents), *store.shared_ledgers(home.harness, project)]
    return Harness(ledgers, Clock.from_environment(os.environ))


def _warn(text: str) -> None:
    print(escaped_controls(text), file=sys.stderr)
