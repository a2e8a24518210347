"""`whorl harness`."""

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
from whorl.core.text import inert
from whorl.features.learning.harness import curation, folders, store, user_actions
from whorl.features.learning.harness.records import SCOPES
from whorl.features.learning.harness.store import Harness

_FOR_CHECK = ("eval", "apply", "exclude", "model", "out")


def run(words: list[str], home: Home) -> int:
    parser = Parser(
        prog="whorl harness",
        description="Show and change what agents have learned: globally, in this project and its sessions.",
    )
    parser.add_argument(
        "action", nargs="?", default="list", choices=[*typing.get_args(user_actions.UserAction), "check"]
    )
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
    home.create()
    harness = opened(home, options.scope, options.session, options.session_dir)
    if options.action == "check":
        answer = _check(options, harness.refresh(), home)
    elif options.action == "curate" and not options.id:
        answer = user_actions.curate(harness, options.unused_days or curation.UNUSED_DAYS, options.dry_run)
    else:
        places = folders.in_project(Path.cwd(), project_root(Path.cwd()))
        places += [*folders.of_user(home.path, os.environ.get("HOME")), folders.BUNDLED]
        is_wanted = options.folders or options.action == "show"
        skills = folders.discover(places if is_wanted else (), _warn)
        answer = user_actions.perform(harness, options.action, options.id, list(skills.values()))
    for problem in (each for ledger in harness.ledgers for each in ledger.index.problems):
        _warn(problem)
    print(json.dumps(answer.data, indent=2) if options.json else inert(answer.text))
    return 0


def _check(options: argparse.Namespace, searched: Harness, home: Home) -> user_actions.Answer:
    from whorl.cli.experiments import in_lab
    from whorl.lab import config
    from whorl.lab.check import checking, subject

    whole = opened(home, None, options.session, options.session_dir).refresh()
    found, study = subject.find(searched, whole, options.id), config.load(Path(options.eval))
    study = study.with_model(options.model) if options.model else study
    sessions, out = (
        Path(os.path.expanduser(options.session_dir or home.sessions)),
        options.out and Path(options.out),
    )
    return in_lab(
        home, lambda lab: checking.run(lab, study, found, sessions, out, options.exclude, options.apply)
    )


def opened(
    home: Home, scope: str | None = None, session: str | None = None, session_dir: str | None = None
) -> Harness:
    sessions, cwd = Path(os.path.expanduser(session_dir or home.sessions)).resolve(), Path.cwd()
    if session:
        from whorl.server.host import session_logs

        logs = [session_logs.find(sessions, session, cwd)]
        project = project_root(session_summary.directory_of(logs[0]))
    else:
        project, logs = project_root(cwd), []
        patterns = (f"*/{store.SESSION_FILE}", f"*/agents/*/{store.SESSION_FILE}")
        for name in sorted(
            {each.relative_to(sessions).parts[0] for p in patterns for each in sessions.glob(p)}
        ):
            with contextlib.suppress(UsageError, OSError):
                if project_root(session_summary.directory_of(log := sessions / f"{name}.jsonl")) == project:
                    logs.append(log)
    own = (each.parent for log in logs for each in folder_of(log).glob(f"agents/*/{store.SESSION_FILE}"))
    ledgers = [*map(store.session_ledger, (*map(folder_of, logs), *own))]
    ledgers += store.shared_ledgers(home.harness, project)
    return Harness(
        [each for each in ledgers if scope in (None, each.scope)], Clock.from_environment(os.environ)
    )


def _warn(text: str) -> None:
    print(inert(text), file=sys.stderr)
