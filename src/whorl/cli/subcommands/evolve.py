"""`whorl evolve`: running or scheduling an evolution, and showing or accepting its result."""

import argparse
import asyncio
import contextlib
import os
import shlex
import sys
from pathlib import Path

from msgspec import to_builtins

from whorl.cli.arguments import Parser
from whorl.cli.experiments import in_lab, show
from whorl.cli.scheduling import changed_since_scheduled, require_time, schedule
from whorl.core.clock import Clock
from whorl.core.errors import UsageError
from whorl.core.home import Home, project_root
from whorl.core.text import count, escaped_controls
from whorl.features.learning.harness.records import GAINS
from whorl.features.learning.harness.user_actions import Answer
from whorl.lab import config
from whorl.lab.capture.collection import DEFAULT_FOLDER, capture_new_runs
from whorl.lab.evolve import evolving, gepa_adapter, result
from whorl.lab.evolve import options as table
from whorl.lab.evolve.result import Evolved
from whorl.lab.rollouts.progress import say
from whorl.lab.tasks.task import digest_of
from whorl.lab.tomlfile import TomlFile

_USAGE = """whorl evolve CONFIG.toml [options]
       whorl evolve show|accept CONFIG.toml [--out DIR]"""


def run(words: list[str], home: Home) -> int:
    parser = Parser(
        prog="whorl evolve",
        usage=_USAGE,
        description="Search for a harness that scores more, or take up a search that was stopped.",
    )
    flag = parser.add_argument
    flag("words", nargs="+", metavar="CONFIG.toml")
    flag("--out", metavar="DIR", help="for the results; by default in Whorl's home")
    flag("--model", metavar="PROVIDER/ID", help="in place of the file's")
    flag(
        "--accept",
        action="store_true",
        help="accept the result unasked, if the test split says that it helps or is as good and cheaper",
    )
    flag("--force", action="store_true", help="with accept: even if it hurts, or its test tasks have changed")
    flag("--scope", choices=("project", "global"), default="project", help="of what is accepted")
    flag("--if-new", action="store_true", help="do nothing unless there are new tasks since the last result")
    flag("--schedule", metavar="WHEN", help="have the daemon run it with --if-new, such as @daily")
    flag("--pinned", help=argparse.SUPPRESS)  # the digest of the file that a schedule was made with
    flag("--json", action="store_true")
    options = parser.parse(words)
    *verb, given = options.words
    if verb not in ([], ["show"], ["accept"]) or given in ("show", "accept"):
        parser.error("Give one configuration, alone or after `show` or `accept`")
    if options.force and verb != ["accept"]:
        parser.error("--force is for `whorl evolve accept`")
    path = Path(os.path.abspath(given))
    digest = digest_of(str(path), str(project_root(Path.cwd())))
    out = Path(os.path.realpath(options.out or home.lab / f"evolve-{path.stem[:40]}-{digest}"))
    home.create()
    if verb:
        evolved = result.read(out)
        if evolved is None:
            raise UsageError(f"{out} has no finished evolution. Run `whorl evolve {given}` first.")
        if verb == ["show"]:
            show(evolved, evolved.text(), options.json)
        else:
            edits, text = _accept(evolved, path, options, home)
            show(edits, text, options.json)
    elif options.schedule is not None:
        _schedule(TomlFile(path), out, options, home)
    elif evolved := _evolve(TomlFile(path), out, options, home):
        _offer(evolved, path, options, home)
    return 0


def _evolve(file: TomlFile, out: Path, options: argparse.Namespace, home: Home) -> Evolved | None:
    if options.pinned not in (None, digest_of(file.text)):
        raise changed_since_scheduled(file.path)
    chosen = table.read(file)
    if chosen.capture:
        asyncio.run(capture_new_runs(home, project_root(Path.cwd()), _task_folder(file), home.sessions))
    study = config.load(file.path)
    study = study.with_model(options.model) if options.model else study
    last = result.read(out) if options.if_new else None
    if last:
        new = len({task.digest for task in study.tasks} - set(last.digests))
        if new < chosen.new_tasks:
            text = f"Nothing was run: {count(new, 'new task')}, and it waits for {chosen.new_tasks:,}."
            show({"new_tasks": new}, text, options.json)
            return None
    return in_lab(home, lambda lab: evolving.run(lab, study, chosen, out))


def _task_folder(file: TomlFile) -> Path:
    tasks = config.read(file).tasks
    if tasks.get("kind") != "folders" or not isinstance(tasks.get("path"), str):
        problem = 'It needs a folder to capture into: tasks.kind = "folders", with a path.'
        raise file.error(problem, "evolve", "capture")
    return Path(os.path.realpath(file.path.parent / os.path.expanduser(tasks["path"])))


def _accept(evolved: Evolved, path: Path, options: argparse.Namespace, home: Home) -> Answer:
    clock = Clock.from_environment(os.environ)
    changed = result.change_since(evolved, path)
    return result.accept(evolved, home, options.scope, clock, changed, options.force)


def _offer(evolved: Evolved, path: Path, options: argparse.Namespace, home: Home) -> None:
    """Show the result, and accept it if --accept or the user at the terminal says so."""
    if not options.json:
        print(escaped_controls(evolved.text()), flush=True)
    is_wanted = bool(options.accept and evolved.test and evolved.test.verdict in GAINS)
    is_acceptable = evolved.test and evolved.test.verdict != "hurts"
    if is_acceptable and not (options.accept or options.json) and sys.stdin.isatty() and sys.stdout.isatty():
        with contextlib.suppress(EOFError):
            answer = input(f"Accept this into {options.scope} scope? [y/N] ")
            is_wanted = answer.strip().lower() in ("y", "yes")
    edits, text = _accept(evolved, path, options, home) if is_wanted else (None, "")
    if is_acceptable and not is_wanted:
        words = ["whorl", "evolve", "accept", *options.words]
        words += ["--out", options.out] if options.out else []
        words += ["--scope", "global"] if options.scope == "global" else []
        text = f"Your harness is as it was. To accept this: {shlex.join(words)}"
    if options.json or text:
        show(to_builtins(evolved) | {"accepted": edits}, text, options.json)


def _schedule(file: TomlFile, out: Path, options: argparse.Namespace, home: Home) -> None:
    require_time(options.schedule)
    project = project_root(Path.cwd())
    gepa_adapter.require_installed()
    chosen = table.read(file)
    if chosen.capture:
        folder = _task_folder(file)
        folder.mkdir(parents=True, exist_ok=True)  # only what exists can be guarded
        sources = {folder}
    else:
        study = config.load(file.path)
        evolving.planned(study, chosen, out)  # so that a mistake is refused now, and not a week from now
        sources = {Path(path) for task in study.tasks for path in task.hidden}
    for path in sorted({out, *sources}):
        if path.is_relative_to(project) and not path.is_relative_to(project / DEFAULT_FOLDER):
            warning = f"Agents in this project can write {path}, and so steer a run that has no sandbox."
            say(f"{warning} Move it out, or list it under `protect` in your settings.")
            break
    model = options.model or config.read(file).model.id
    words = ["evolve", str(file.path), "--if-new", "--out", str(out), "--scope", options.scope]
    words += ["--accept"] if options.accept else []
    words += ["--model", model] if options.model else []
    schedule(home, options.schedule, words, model, options.json, ("--pinned", digest_of(file.text)))
